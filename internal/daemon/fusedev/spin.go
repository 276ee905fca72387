package fusedev

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

const (
	// spinWindow is how long the leader looks for the next request before it
	// sleeps. On a virtual machine, waking a sleeper can take half as long.
	spinWindow = 200 * time.Microsecond
	// loadCheck is how often it asks whether a processor is to spare.
	loadCheck = 2 * time.Millisecond
	// calmChecks is how many answers in a row must be yes.
	calmChecks = 2
)

// A spinner decides whether to look again for a request or to sleep. It spins
// only while requests come in quick succession and no one wants the processor:
// on a busy machine a sleeper is run at once, and a spinner waits its turn.
type spinner struct {
	// start is when the present gap between requests began.
	start time.Time
	// slack is set if the last gap was too long to spin through.
	slack   bool
	checked time.Time
	calm    int
}

func (s *spinner) begin() { s.start = time.Now() }

func (s *spinner) end() { s.slack = time.Since(s.start) > spinWindow }

// spin pauses for a moment, or reports false if it is time to sleep.
func (s *spinner) spin() bool {
	if s.slack || time.Since(s.start) > spinWindow {
		return false
	}
	if s.start.Sub(s.checked) > loadCheck {
		s.checked, s.calm = s.start, s.calm+1
		// Spinning would use up a cgroup's quota, which the programs in it need.
		if cpus := runtime.NumCPU(); cpus == 1 || processors < cpus || proc.Runnable() > cpus {
			s.calm = 0
		}
	}
	if s.calm < calmChecks {
		return false
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the client may have been woken here
	return true
}
