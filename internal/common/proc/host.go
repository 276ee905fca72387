package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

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
