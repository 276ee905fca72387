package proc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// minMark is far above any limit that someone would set in earnest.
const minMark = 1 << 61

// Mark makes this process the anchor of a job, and returns the mark that it and
// every process started from it now bear, or 0 if the hard limits forbid one.
//
// An anchor adopts its orphaned descendants, and must reap them, so that parent
// links find a job's members. The mark finds them once the anchor is dead. It is
// a soft limit that Linux ignores, but hands down through fork, exec and setsid.
// The environment would not do, since at(1) and work queues copy it to strangers.
//
// su and runuser reset all limits, so the anchor's children are also noted while
// it lives: see Members.
func Mark() (uint64, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("become a subreaper: %w", err)
	}
	mark := rand.Uint64N(minMark) + minMark
	for _, ignored := range []int{unix.RLIMIT_LOCKS, unix.RLIMIT_RSS} {
		var limit unix.Rlimit
		if unix.Getrlimit(ignored, &limit) == nil && unix.Setrlimit(ignored, &unix.Rlimit{Cur: mark, Max: limit.Max}) == nil {
			return mark, nil
		}
	}
	return 0, nil
}

// bears reports whether a process has one of the marks.
func bears(pid int, marks []uint64) bool {
	limits, _ := read(pid, "limits", nil) // one that has gone has none
	return slices.ContainsFunc(marks, func(mark uint64) bool {
		return mark >= minMark && bytes.Contains(limits, fmt.Appendf(nil, " %d ", mark))
	})
}

// Realm names the boot and the pid namespace in which this process's IDs have
// their meaning. It is empty if that is unknown.
var Realm = sync.OnceValue(func() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, nsErr := os.Readlink("/proc/self/ns/pid")
	if err != nil || nsErr != nil {
		return ""
	}
	return string(bytes.TrimSpace(boot)) + " " + namespace
})
