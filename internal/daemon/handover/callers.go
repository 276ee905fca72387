package handover

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

// CallMount runs a system call that may wait for the daemon's own mount. A thread in one
// cannot die until the successor answers, so the successor must not wait for it.
func (m *Memory) CallMount(call func()) {
	if m == nil {
		call()
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	callers, tid := &m.header.Callers, int32(unix.Gettid())
	for i := 0; ; i = (i + 1) % len(callers) {
		if callers[i].CompareAndSwap(0, tid) {
			defer callers[i].Store(0)
			break
		}
		if i == len(callers)-1 {
			time.Sleep(time.Millisecond)
		}
	}
	call()
}

// IsCaller reports whether a thread is in CallMount.
func (s *Shared) IsCaller(tid int) bool {
	for i := range s.Callers {
		if int(s.Callers[i].Load()) == tid {
			return true
		}
	}
	return false
}

// InheritCallers is for a successor, once it has waited for the last daemon's other threads.
// It marks the threads that are left by a minus sign, until they have ended.
func (m *Memory) InheritCallers() {
	for i := range m.header.Callers {
		slot := &m.header.Callers[i]
		tid := max(slot.Load(), -slot.Load())
		if tid == 0 {
			continue
		}
		slot.Store(-tid)
		m.formerCallers.Add(1)
		go func() {
			for unix.Kill(int(tid), 0) == nil && !isZombie(int(tid)) {
				time.Sleep(10 * time.Millisecond)
			}
			slot.Store(0)
			m.formerCallers.Add(-1)
		}()
	}
}

func isZombie(tid int) bool {
	st, err := proc.ReadStat(tid)
	return err == nil && st.State == 'Z'
}

// IsFormerCaller reports whether a thread is one that an earlier daemon left in CallMount.
func (m *Memory) IsFormerCaller(tid int) bool {
	return m != nil && tid != 0 && m.formerCallers.Load() > 0 && m.header.IsCaller(-tid)
}
