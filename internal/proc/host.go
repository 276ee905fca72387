package proc

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// KernelBefore reports whether the running kernel is older than a release.
func KernelBefore(major, minor int) bool {
	var name unix.Utsname
	var gotMajor, gotMinor int
	_ = unix.Uname(&name) // it fails only on a bad address
	_, err := fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &gotMajor, &gotMinor)
	return err == nil && (gotMajor < major || gotMajor == major && gotMinor < minor)
}

// SubmitsToIOURing reports whether a thread, which is waiting for a FUSE request,
// is submitting work to an io_uring, and is not one of the kernel's workers.
func SubmitsToIOURing(tid int) bool {
	if name := NameOf(tid); strings.HasPrefix(name, "iou-") {
		return strings.HasPrefix(name, "iou-sqp-")
	}
	// The request can be read before the thread has gone to sleep.
	for pause := 20 * time.Microsecond; pause < time.Second; pause *= 2 {
		data, err := read(tid, "syscall", nil)
		if call, _, asleep := bytes.Cut(data, []byte(" ")); asleep || err != nil {
			return number(call, 10) == unix.SYS_IO_URING_ENTER
		}
		time.Sleep(pause)
	}
	return false
}

// FreezingCgroup returns the cgroup, at or above a thread's own, that has been
// told to freeze, or "" if there is none.
func FreezingCgroup(tid int) string {
	groups, _ := read(tid, "cgroup", nil) // what cannot be read is not freezing
	_, group, _ := strings.Cut("\n"+string(groups), "\n0::")
	for group, _, _ = strings.Cut(group, "\n"); len(group) > 1; group = filepath.Dir(group) {
		if state, _ := os.ReadFile("/sys/fs/cgroup" + group + "/cgroup.freeze"); string(state) == "1\n" {
			return group
		}
	}
	return ""
}
