package proc

import (
	"bytes"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Thread is the maker of a system call, as it was at the time.
type Thread struct {
	TID     int
	Process ID
	// Name is the process's short name.
	Name string
	// Threads is how many the process has, or 0 if it cannot be inspected.
	Threads int
	// Image is as in Stat.
	Image uint64
}

// SameProgram is false across an exec: a shell opens a redirection in the
// command's own process.
func (t Thread) SameProgram(other Thread) bool {
	return t.Process == other.Process && t.Image == other.Image
}

// Threads describes threads cheaply enough to do so at every open. It keeps
// the stat files of the latest few open: unlike a thread's id, a descriptor
// cannot come to mean another thread. The zero value is ready.
type Threads struct {
	slots [16]threadSlot
}

type threadSlot struct {
	mu      sync.Mutex
	tid, fd int // fd is open unless tid is 0
	leader  Stat
	expiry  *time.Timer
}

// threadLife is how long a stat file stays open.
const threadLife = 200 * time.Millisecond

// Describe returns what can be learned of a thread.
func (c *Threads) Describe(tid int) Thread {
	if tid == 0 {
		return Thread{}
	}
	slot := &c.slots[tid%len(c.slots)]
	// Reading stat can block while its thread execs. That must stall no other thread.
	if !slot.mu.TryLock() {
		var spare threadSlot
		defer spare.close()
		return spare.describe(tid)
	}
	defer slot.mu.Unlock()
	if slot.tid == tid {
		if t, ok := slot.read(); ok {
			return t
		}
	}
	defer slot.expireSoon()
	return slot.describe(tid)
}

func (s *threadSlot) describe(tid int) Thread {
	s.open(tid, statPath(tid))
	t, _ := s.read()
	t.TID = tid
	return t
}

func (s *threadSlot) open(tid int, file string) {
	s.close()
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	s.tid, s.fd, s.leader = tid, fd, Stat{}
}

func (s *threadSlot) expireSoon() {
	if s.expiry != nil {
		s.expiry.Reset(threadLife)
		return
	}
	s.expiry = time.AfterFunc(threadLife, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.close()
	})
}

func (s *threadSlot) close() {
	if s.tid != 0 {
		_ = unix.Close(s.fd)
		s.tid = 0
	}
}

func (s *threadSlot) read() (Thread, bool) {
	if s.tid == 0 {
		return Thread{}, false
	}
	var buf [1024]byte
	n, err := unix.Pread(s.fd, buf[:], 0)
	if err != nil {
		return Thread{}, false
	}
	st, err := parseStat(s.tid, buf[:n])
	if err != nil {
		return Thread{}, false
	}
	if st.Threads == 1 || s.leader.PID == s.tid {
		s.leader = st
	} else if s.leader.PID == 0 {
		status, err := ReadStatus(s.tid)
		if err != nil {
			return Thread{}, false
		}
		s.leader, err = ReadStat(status.PID)
		if err != nil {
			return Thread{}, false
		}
	}
	return Thread{TID: s.tid, Process: s.leader.ID, Name: s.leader.Name, Threads: st.Threads, Image: st.Image}, true
}

// RunTime returns the processor time that a thread has used, or 0 if the kernel
// does not say.
func RunTime(tid int) time.Duration {
	var buf [128]byte
	data, _ := read(tid, "schedstat", buf[:0])
	nanoseconds, _, _ := bytes.Cut(data, []byte(" "))
	return time.Duration(number(nanoseconds, 10))
}
