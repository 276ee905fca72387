package fs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// A call is a system call in progress. It implements vfile.Call.
type call struct {
	f           *fileSystem
	caller      vfile.Caller
	opcode      uint32
	unique      uint64
	interrupted <-chan struct{}
	// resumed is set if the request has been suspended.
	resumed *suspension
	// restartable is set where any signal may end the wait, since the call
	// loses no place in a queue.
	restartable bool
	// earlier is set if the last daemon had read the request.
	earlier *note
	// slot is set if the call opens a control file.
	slot *handover.Slot
	// party, unless it is nil, has room to remember who the caller is.
	party *locks.Party
}

func (f *fileSystem) call(interrupted <-chan struct{}, h *fuse.InHeader) call {
	c := call{f: f, caller: callerOf(h), opcode: h.Opcode, unique: h.Unique, interrupted: interrupted, resumed: f.suspensions.get(h.Unique)}
	c.earlier = f.redone.get(h.Unique)
	if f.Locks.AnyAtomic() { // one call then asks several times which jobs its caller is in
		c.party = new(locks.Party)
	}
	return c
}

// describe identifies the maker of a call.
func (f *fileSystem) describe(c call) locks.Party {
	if c.party == nil {
		return f.Locks.Describe(c.caller)
	}
	if c.party.TID == 0 {
		*c.party = f.Locks.Describe(c.caller)
	}
	return *c.party
}

// isRehearsal reports whether the call has been answered already, and must change nothing.
func (c call) isRehearsal() bool { return c.f.rehearsing.Load() == c.unique && c.unique != 0 }

func callerOf(h *fuse.InHeader) vfile.Caller {
	return vfile.Caller{UID: h.Uid, GID: h.Gid, TID: int(h.Pid)}
}

func (c call) Caller() vfile.Caller { return c.caller }

// signalPoll is the longest that a signal to an interrupted waiter goes unseen.
const signalPoll = 100 * time.Millisecond

func (c call) Wait(done <-chan struct{}) error {
	var earlier, later <-chan struct{}
	if s := c.resumed; s != nil {
		earlier, later = s.call.interrupted, s.interrupt
	} else {
		c.f.kernel.Yield()
	}
	defer c.f.kernel.Waiting(c.unique)()
	select {
	case <-done:
		return nil
	case <-c.interrupted:
	case <-earlier:
	case <-later:
	}
	return c.waitInterrupted(done)
}

func (c call) waitInterrupted(done <-chan struct{}) error {
	if !c.restartable {
		c.warnOfFreezer()
	}
	// The kernel interrupts a request only once. If that was for a harmless
	// signal, /proc is the only place where a later one shows.
	for pause := time.Millisecond; !c.restartable && !proc.Interrupted(c.caller.TID); pause = min(2*pause, signalPoll) {
		select {
		case <-done:
			return nil
		case <-time.After(pause):
		}
	}
	return syscall.EINTR
}

// warnOfFreezer explains a freeze that this call will hold up. FUSE has no reply
// that restarts a call, and EINTR would fail a program that only meant to wait.
func (c call) warnOfFreezer() {
	if group := proc.FreezingCgroup(c.caller.TID); group != "" {
		c.f.Log.Warn("a cgroup cannot freeze until this thread's wait ends; 'dsfs why' explains the wait, and 'dsfs cancel' ends it",
			"cgroup", group, "thread", c.caller.TID, "program", proc.NameOf(c.caller.TID))
	}
}

func (c call) user() store.User { return c.caller.User() }

// status is the one place where errors become errnos.
func (f *fileSystem) status(err error) fuse.Status {
	switch err {
	case nil:
		return fuse.OK
	case errSuspended:
		return fuse.EAGAIN // which is not sent
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		if errno == syscall.ENOSYS { // the kernel would never send the request again
			errno = syscall.EOPNOTSUPP
		}
		return fuse.Status(errno)
	}
	f.Log.Error("a request failed", "error", err)
	return fuse.EIO
}
