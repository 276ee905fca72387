package proc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Mark makes this process the anchor of a job, and returns the mark that it
// and every process started from it now bear.
//
// An anchor adopts its orphaned descendants, and must reap them, so that
// parent links find a job's members. The mark finds them once the anchor is
// dead. It is the soft RLIMIT_LOCKS, which Linux ignores but hands down
// through fork, exec and setsid, whatever becomes of the environment. It is 0
// if the hard limit forbids it.
func Mark() (uint64, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, fmt.Errorf("become a subreaper: %w", err)
	}
	mark := rand.Uint64N(minMark) + minMark
	if unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: unix.RLIM_INFINITY}) != nil {
		return 0, nil //nolint:nilerr // the command still dies with its parent
	}
	return mark, nil
}

// minMark is far above any limit that someone would set in earnest.
const minMark = 1 << 61

// KillDescendants kills every descendant of a process, and returns when none
// that it may signal is running. The process must be an anchor, or orphans
// escape.
func KillDescendants(pid int) {
	killAll(func(all []Stat) []Stat {
		return descendants(all, func(st Stat) bool { return st.Parent == pid })
	})
}

// KillMarked kills the processes that bear mark, with their descendants, and
// returns when none is running. It spares any that uid could not signal, and
// those in spare.
func KillMarked(mark uint64, uid uint32, spare ...ID) {
	if mark < minMark || !Usable() {
		return
	}
	needle := fmt.Appendf(nil, " %d ", mark)
	killAll(func(all []Stat) []Stat {
		marked := descendants(all, func(st Stat) bool {
			limits, _ := read(st.PID, "limits", nil) // gone, so not to be killed
			return bytes.Contains(limits, needle)
		})
		return slices.DeleteFunc(marked, func(st Stat) bool {
			status, err := ReadStatus(st.PID)
			return err != nil || uid != 0 && status.UID != uid || slices.Contains(spare, st.ID)
		})
	})
}

// descendants returns the roots and all beneath them, parents first.
func descendants(all []Stat, root func(Stat) bool) []Stat {
	var found []Stat
	children := map[int][]Stat{}
	for _, st := range all {
		if root(st) {
			found = append(found, st)
		} else {
			children[st.Parent] = append(children[st.Parent], st)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// killAll repeats until a look finds no victim, since one may fork as it is killed.
func killAll(victims func(all []Stat) []Stat) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		var all []Stat
		for _, pid := range All() {
			if st, err := ReadStat(pid); err == nil {
				all = append(all, st)
			}
		}
		running := slices.DeleteFunc(victims(all), func(st Stat) bool { return st.exited() || st.PID == os.Getpid() })
		// Stop them all first, so that no script sees its child die and
		// goes on to its next line.
		running = slices.DeleteFunc(running, func(st Stat) bool { return unix.Kill(st.PID, unix.SIGSTOP) == unix.EPERM })
		if len(running) == 0 {
			return
		}
		for _, st := range running {
			_ = unix.Kill(st.PID, unix.SIGKILL) // it may have exited already
		}
		time.Sleep(pause)
	}
}
