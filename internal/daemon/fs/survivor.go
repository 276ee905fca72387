package fs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// A survivor is a process that an earlier daemon let in and that, through
// passthrough, can still read or write. That daemon's flock shows that there may
// be one. It is no proof: the kernel keeps the flock until the last use of the
// dead mount ends, be that only a shell's working directory.

const (
	survivorPoll = 100 * time.Millisecond
	survivorName = "survivor of an earlier daemon"
)

// mayHaveSurvivors is false where no daemon uses passthrough.
func (f *fileSystem) mayHaveSurvivors() bool { return f.hosts.alone() && !f.network }

// setLock reports false only if a survivor may be in the way. The caller has the
// node's mu.
func (o *opens) setLock(how int) bool {
	if unix.Flock(o.guard.fd, how|unix.LOCK_NB) != unix.EWOULDBLOCK {
		o.lock = int32(how)
		return true
	}
	if o.lock == unix.LOCK_SH { // a failed conversion drops the old lock
		_ = unix.Flock(o.guard.fd, unix.LOCK_SH|unix.LOCK_NB)
	}
	return o.ruledOut(how)
}

// ruledOut reports whether no survivor is in the way of a lock, whatever flock
// says. The caller has the node's mu.
func (o *opens) ruledOut(how int) bool {
	return o.noneSurvives || o.noWriterSurvives && how == unix.LOCK_SH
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
	if was := int(o.lock); was != 0 {
		return o.raiseLock(how == unix.LOCK_EX) && (int(o.lock) == was || o.setLock(was))
	}
	err := unix.Flock(fd, how|unix.LOCK_NB)
	_ = unix.Flock(fd, unix.LOCK_UN)
	return err != unix.EWOULDBLOCK || o.ruledOut(how)
}

// checkSurvivor is done if no survivor has the file, and otherwise queueBehindSurvivor.
func (f *fileSystem) checkSurvivor(n *node, fd int, claims []enq.Claim) (outcome, error) {
	if n == nil || len(claims) == 0 || !f.mayHaveSurvivors() || n.couldLock(fd, unix.LOCK_EX) {
		return done, nil
	}
	return f.queueBehindSurvivor(n, fd, claims)
}

// queueBehindSurvivor puts a hold in the table on a survivor's behalf, until it has
// closed the file. The caller then closes fd, and queues afresh. If the flock proves to be
// no survivor's, the caller keeps its hold: a call that is a retry already could not queue.
func (f *fileSystem) queueBehindSurvivor(n *node, fd int, claims []enq.Claim) (outcome, error) {
	probe, err := unix.Open(store.FDPath(fd), backingFlags(unix.O_RDONLY)|unix.O_CLOEXEC, 0)
	if err != nil {
		return done, err
	}
	// If fd is open for writing, it would pass for a survivor's.
	_ = unix.Dup3(probe, fd, unix.O_CLOEXEC)
	mode, found := f.survivor(n, probe)
	if !found {
		_ = unix.Close(probe)
		return again, nil
	}
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Mode = mode
	}
	hold, err := f.Locks.Impose(claims, survivorName)
	if err != nil {
		_ = unix.Close(probe)
		return done, err
	}
	go func() {
		defer hold.Release()
		defer unix.Close(probe)
		for now := mode; found && now == mode; now, found = f.survivor(n, probe) {
			time.Sleep(survivorPoll)
		}
	}()
	return planChanged, nil
}

// survivor returns how a survivor has the file that probe reads, if one does.
func (f *fileSystem) survivor(n *node, probe int) (mode enq.Mode, found bool) {
	if !n.couldLock(probe, unix.LOCK_SH) && openForWriting(probe) {
		return enq.Exclusive, true
	}
	found = !n.couldLock(probe, unix.LOCK_EX) && proc.OpenOnDeadMount(f.nodes.inode(n.file), f.device)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.noWriterSurvives, n.noneSurvives = true, !found
	return enq.Shared, found
}
