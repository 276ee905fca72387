package proc

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// Status is the part of /proc/TID/status that dsfs uses.
type Status struct {
	// PID is the process that the thread belongs to.
	PID    int
	UID    uint32
	Groups []int
	// Pending has bit N-1 set if signal N awaits delivery and is not blocked.
	Pending uint64
	// TableSize is more than any of its descriptors.
	TableSize int
}

// ReadStatus describes a thread.
func ReadStatus(tid int) (Status, error) {
	var buf [2048]byte
	data, err := read(tid, "status", buf[:0])
	if err != nil {
		return Status{}, err
	}
	mask := func(key string) uint64 { return number(value(data, key), 16) }
	uid, _, _ := bytes.Cut(value(data, "Uid"), []byte("\t"))
	st := Status{
		PID:       int(number(value(data, "Tgid"), 10)),
		UID:       uint32(number(uid, 10)),
		Pending:   (mask("SigPnd") | mask("ShdPnd")) &^ mask("SigBlk"),
		TableSize: int(number(value(data, "FDSize"), 10)),
	}
	for _, group := range bytes.Fields(value(data, "Groups")) {
		st.Groups = append(st.Groups, int(number(group, 10)))
	}
	return st, nil
}

// harmless are the signals that programs do not expect to fail an open:
// housekeeping by runtimes and profilers, and job control. glibc sends 33 to
// every thread when one changes its ids.
const harmless = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGWINCH-1) |
	1<<(unix.SIGPROF-1) | 1<<(unix.SIGVTALRM-1) | 1<<(unix.SIGIO-1) | 1<<(33-1) |
	1<<(unix.SIGSTOP-1) | 1<<(unix.SIGTSTP-1) | 1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1) | 1<<(unix.SIGCONT-1)

// Interrupted reports whether a thread has a signal pending that should end
// its wait. A thread that cannot be inspected counts as having one, or it
// could become unkillable.
func Interrupted(tid int) bool {
	st, err := ReadStatus(tid)
	return err != nil || st.Pending&^harmless != 0
}
