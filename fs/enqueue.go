package fs

import (
	"errors"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/locks"
)

// An operation is a call that needs an enqueue.
type operation struct {
	call
	// at is the place that the call is about, and node the file if it names one.
	at   place
	node *node
	// via is the last element of the name by which the thread reached node.
	via string
	// size is the file's, as the kernel knew it when it made the call.
	size uint64
	// plan says what the call needs, as things stand. It runs under the names lock.
	plan func() (locks.Request, error)
	// act makes the call, under the same lock, with a hold on what plan last
	// returned. It takes the hold over by setting it to nil.
	act func(hold **locks.Hold) error
	// renames is set if act changes what a name leads to.
	renames bool
	// waitsAt has the nodes in whose GETATTR the call can wait. If it is empty,
	// the kernel holds no lock and the call waits where it is.
	waitsAt []*node
	// stale is set once the call is bound to be retried. Its plan is then for
	// whatever the retry will find at its place, since a retry cannot be retried.
	stale bool
	// parked is what the thread's last call left, or nil.
	parked *parked
}

// An act returns these to be tried again.
var (
	// errReplan says that plan would now ask for more.
	errReplan = errors.New("the file has changed")
	// errRewalk says that the kernel must look the name up again.
	errRewalk = errors.New("the name has changed")
)

// run obtains what an operation needs, and acts.
func (f *fileSystem) run(op *operation) error {
	var hold *locks.Hold
	defer func() { release(hold) }()
	if op.parked == nil && op.resumed == nil {
		op.parked = f.parking.claim(op.caller.TID)
	}
	if op.resumed != nil {
		var err error
		if hold, err = op.resumed.take(); err != nil {
			return err
		}
	} else if p := op.parked; p != nil {
		if hold = p.hold; hold != nil && hold.Waiting() {
			release(hold)
			hold = nil
		}
	}
	for {
		r, acted, err := f.attempt(op, &hold)
		if acted && err == errRewalk {
			if !op.stale {
				op.stale = true
				continue
			}
			f.parking.park(op, hold)
			hold = nil
			return unix.ESTALE
		}
		if err != nil && err != errReplan || acted && err == nil {
			return err
		}
		release(hold)
		if hold = nil; acted {
			continue
		}
		if hold, err = f.submit(op, r); err != nil {
			return err
		}
		if !hold.Waiting() {
			continue
		}
		if len(op.waitsAt) == 0 {
			if err := f.await(op.call, op, &hold); err != nil {
				return err
			}
			continue
		}
		// The kernel retries only once, and only a thread that it names can be known again.
		if op.caller.TID == 0 || op.parked.isOf(op) {
			return unix.EBUSY
		}
		f.parking.park(op, hold)
		hold = nil
		return unix.ESTALE
	}
}

// attempt acts if the hold is enough, and otherwise returns what would be.
func (f *fileSystem) attempt(op *operation, hold **locks.Hold) (r locks.Request, acted bool, err error) {
	lock := f.names.RLocker()
	if op.renames {
		lock = &f.names
	}
	lock.Lock()
	defer lock.Unlock()
	if r, err = op.plan(); err != nil || !suffices(*hold, r) {
		return r, false, err
	}
	if err := (*hold).Check(); err != nil {
		return r, false, err
	}
	return r, true, op.act(hold)
}

// suffices is false for a hold of another kind, such as a thread's last call may
// have left: a rename is let inside holds that an open must wait for.
func suffices(hold *locks.Hold, r locks.Request) bool {
	return len(r.Claims) == 0 || hold != nil && hold.Kind() == r.Kind && hold.Covers(r.Claims)
}

func (f *fileSystem) submit(op *operation, r locks.Request) (*locks.Hold, error) {
	if f.Shared {
		f.conn.Yield()
	}
	// Only a call that completes a rewrite may go ahead of the queue by it.
	if !op.renames {
		release(f.rewrites.take(op.caller.TID))
	}
	defer func() { release(f.rewrites.take(op.caller.TID)) }()
	r.Party = f.Locks.Describe(op.caller)
	return f.Locks.Submit(r)
}

// awaitParked waits, in a GETATTR, for the grant of the thread's parked call.
func (f *fileSystem) awaitParked(c call, id uint64) error {
	var op *operation
	var hold *locks.Hold
	var err error
	defer func() { release(hold) }()
	if c.resumed != nil {
		op = c.resumed.op
		hold, err = c.resumed.take()
	} else if p := f.parking.arrive(c.caller.TID, id); p != nil {
		op, hold = p.op, p.hold
		op.stale = true
		err = f.await(c, op, &hold)
	}
	for op != nil && err == nil {
		// The names may have moved meanwhile, and the retry cannot wait.
		var r locks.Request
		f.reading(func() { r, err = op.plan() })
		if err != nil || suffices(hold, r) {
			f.parking.park(op, hold)
			hold = nil
			return nil // the retry will meet any error again
		}
		release(hold)
		if hold, err = f.submit(op, r); err == nil {
			err = f.await(c, op, &hold)
		}
	}
	return err
}

func release(hold *locks.Hold) {
	if hold != nil {
		hold.Release()
	}
}

// claimOccupant returns the claims on a place and on the file that is there now.
func (f *fileSystem) claimOccupant(at place, mode enq.Mode) []enq.Claim {
	t := target{place: at}
	_ = f.inspect(&t) // then the name alone; the call itself will meet the error
	return f.claim(nil, t.name, idOf(&t.st), links(&t.st), mode)
}

// claim appends the claims on a dataset, unless it is exempt. links counts the
// names of the file that is there, if any.
func (f *fileSystem) claim(claims []enq.Claim, name string, file fileID, links uint64, mode enq.Mode) []enq.Claim {
	if f.Locks.Exempt(name) {
		return claims
	}
	held := locks.File{Name: name}
	if links > 1 {
		held.Inode = f.nodes.inode(file)
	}
	return f.Locks.Claims(claims, held, mode)
}
