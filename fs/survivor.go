package fs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/enq"
)

// A survivor is a process that an earlier daemon let in and that, through
// passthrough, can still read or write. It shows only as that daemon's flock.

const (
	survivorPoll = 20 * time.Millisecond
	survivorName = "(survivor of an earlier daemon)"
)

// setLock reports false only if someone else has the file locked. The caller
// has the node's mu.
func (o *opens) setLock(how int) bool {
	if unix.Flock(o.guard, how|unix.LOCK_NB) != unix.EWOULDBLOCK {
		o.lock = how
		return true
	}
	if o.lock == unix.LOCK_SH { // a failed conversion drops the old lock
		_ = unix.Flock(o.guard, unix.LOCK_SH|unix.LOCK_NB)
	}
	return false
}

func (o *opens) raiseLock(exclusive bool) bool {
	switch {
	case o.lock == unix.LOCK_EX, o.lock == unix.LOCK_SH && !exclusive:
		return true
	case exclusive:
		return o.setLock(unix.LOCK_EX)
	}
	return o.setLock(unix.LOCK_SH)
}

// couldLock reports whether no one but this daemon stands in the way of a lock
// on the file that fd has open.
func (o *opens) couldLock(fd, how int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if was := o.lock; was != 0 {
		return o.raiseLock(how == unix.LOCK_EX) && (o.lock == was || o.setLock(was))
	}
	err := unix.Flock(fd, how|unix.LOCK_NB)
	_ = unix.Flock(fd, unix.LOCK_UN)
	return err != unix.EWOULDBLOCK
}

// checkSurvivor fails with errReplan, after awaitSurvivor, if there is one.
func (f *fileSystem) checkSurvivor(n *node, fd int, claims []enq.Claim) error {
	if n == nil || len(claims) == 0 || f.Shared || n.couldLock(fd, unix.LOCK_EX) {
		return nil
	}
	return f.awaitSurvivor(n, fd, claims)
}

// awaitSurvivor puts a hold in the table on a survivor's behalf, until it has
// closed the file. It returns errReplan, so that the caller queues behind that.
func (f *fileSystem) awaitSurvivor(n *node, fd int, claims []enq.Claim) error {
	mode, barred := enq.Exclusive, unix.LOCK_SH
	if n.couldLock(fd, unix.LOCK_SH) {
		mode, barred = enq.Shared, unix.LOCK_EX
	}
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Mode = mode
	}
	probe, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	hold, err := f.Locks.Impose(claims, survivorName)
	if err != nil {
		_ = unix.Close(probe)
		return err
	}
	go func() {
		defer hold.Release()
		defer unix.Close(probe)
		// A blocking flock would also wait for this daemon's own readers.
		for !n.couldLock(probe, barred) {
			time.Sleep(survivorPoll)
		}
	}()
	return errReplan
}
