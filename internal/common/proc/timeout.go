package proc

import (
	"encoding/binary"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// relative is the clock of a timeout that is a length of time.
const relative = -1

// timeout reads a struct timespec, and returns how long the thread has left to sleep.
// For a length of time that is the whole length. It is 0 if that cannot be read.
func (s *sleeper) timeout(address uint64, clock int32) time.Duration {
	const size = 16
	spec, ok := s.memory(address, size)
	if !ok {
		return 0
	}
	var now unix.Timespec
	if clock != relative && unix.ClockGettime(clock, &now) != nil {
		return 0
	}
	const century = 100 * 365 * 24 * 60 * 60 // more could overflow a Duration
	seconds := min(int64(binary.NativeEndian.Uint64(spec))-now.Sec, century)
	return max(time.Duration(seconds)*time.Second+time.Duration(int64(binary.NativeEndian.Uint64(spec[8:]))-now.Nsec), 0)
}

// restarted returns the call that a thread was in before it was stopped and continued.
// /proc shows only restart_syscall, but with the old arguments, and the wait channel
// tells which call they belong to.
func restarted(call systemCall, channel WaitChannel) int {
	const clocks = 16 // clock_nanosleep starts with a clock, and nanosleep with an address
	switch function := string(channel); {
	case strings.Contains(function, "poll"):
		return sysPoll
	case strings.Contains(function, "futex"):
		return unix.SYS_FUTEX
	case function == "":
		return noCall
	case call.args[0] < clocks: // only the sleeps are left, and their channel has no fixed name
		return unix.SYS_CLOCK_NANOSLEEP
	}
	return unix.SYS_NANOSLEEP
}
