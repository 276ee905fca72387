package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
)

// An operation is a call that needs an enqueue.
type operation struct {
	call
	// at is the place that the call is about, and also the second place of a
	// rename or link.
	at, also place
	// node is the file, if the call names one, and via the last element of the
	// name by which the thread reached it.
	node *node
	via  string
	// creates is set if the call makes a name that was not there.
	creates bool
	// began is when a call that names a file was first made.
	began time.Time
	// size is the file's, as the kernel knew it when it made the call.
	size uint64
	// access says whether act changes what the places lead to.
	access namelock.Access
	// plan says what the call needs, as things stand. It runs with the places locked.
	plan func() (locks.Request, error)
	// act makes the call, under the same lock, once hold covers what plan last
	// returned. Its outcome counts only if it returns no error.
	act func() (outcome, error)
	// redo, if set, reports whether the last daemon has made the call. It runs with the
	// places locked, and with no hold, since that daemon may have released its own.
	redo func() (made bool, err error)
	hold holdOwner
	// waitsAt has the nodes in whose GETATTR the call can wait. If it is empty,
	// the kernel holds no lock and the call waits where it is.
	waitsAt []*node
	// byDescriptor is set if the call may be one such as fchmod(2), which is never retried.
	byDescriptor bool
	// willRetry is set once the call is bound to be retried. Its plan is then for
	// whatever the retry will find at its place, since a retry cannot be retried.
	willRetry bool
	// previous is what the thread's last call left for its retry, or nil.
	previous *pendingRetry
	// awaited is the write that an outcome of writeIsEnding is about.
	awaited *wholeWrite
}

// An outcome is how one attempt at an operation ended.
type outcome uint8

const (
	// done means that the call has been made.
	done outcome = iota
	// needsHold means that the operation's hold does not cover its plan.
	needsHold
	// planChanged means that the file has changed, so that the call must queue afresh.
	planChanged
	// again means that the call is to be tried once more, under the same hold.
	again
	// nameChanged means that the kernel must look the name up again.
	nameChanged
	// writeIsEnding means that the call was let inside the hold of a whole write,
	// and must wait while that is committed or undone.
	writeIsEnding
)

// run obtains what an operation needs, and acts.
func (f *fileSystem) run(op *operation) error {
	defer op.hold.release()
	if op.isRehearsal() {
		return f.rehearseOperation(op)
	}
	if err := f.resume(op); err != nil {
		return err
	}
	if op.redo != nil && op.wasActing() {
		lock := f.lockPlaces(op.access, op.at, op.also)
		made, err := op.redo()
		lock.Unlock()
		if made || err != nil {
			return err
		}
	}
	for {
		request, result, err := f.attempt(op)
		if f.madeRoom(err, op.caller.UID, 0) {
			continue
		}
		if err != nil {
			return err
		}
		switch result {
		case done:
			return nil
		case again:
		case planChanged:
			op.hold.release()
		case nameChanged:
			if op.willRetry {
				return f.askForRetry(op)
			}
			op.willRetry = true
		case writeIsEnding:
			if err := op.Wait(op.awaited.ended); err != nil {
				return err
			}
		case needsHold:
			if err := f.obtain(op, request); err != nil {
				return err
			}
		}
	}
}

// resume gives an operation the grant that its call has already waited for.
func (f *fileSystem) resume(op *operation) error {
	if op.resumed != nil {
		return op.resumed.handBack(op)
	}
	if op.previous == nil {
		op.previous = f.retries.Take(op.caller.TID)
	}
	if op.previous != nil {
		op.previous.hold.transferTo(&op.hold)
		if op.hold.waiting() {
			op.hold.release()
		}
	}
	return nil
}

func (f *fileSystem) attempt(op *operation) (locks.Request, outcome, error) {
	defer f.lockPlaces(op.access, op.at, op.also).Unlock()
	request, err := op.plan()
	if err != nil || !op.holds(request) {
		return request, needsHold, err
	}
	if err := op.hold.check(); err != nil {
		return request, done, err
	}
	if request.Writes {
		f.Journal.Beat()
	}
	result, err := op.act()
	return request, result, err
}

// holds is false for a hold of another kind, such as a thread's last call may
// have left: a rename is let inside holds that an open must wait for.
func (op *operation) holds(r locks.Request) bool {
	hold := op.hold.get()
	return len(r.Claims) == 0 || hold != nil && hold.Kind() == r.Kind && hold.Covers(r.Claims)
}

// obtain returns nil once the operation holds a request. A call that cannot wait
// where it is gets ESTALE, and waits on its way back.
func (f *fileSystem) obtain(op *operation, r locks.Request) error {
	switch err := f.submit(op, r); {
	case err != nil || !op.hold.waiting():
		return err
	case r.Flags&unix.O_NONBLOCK != 0 && len(op.waitsAt) == 0 && proc.SubmitsToIOURing(op.caller.TID):
		return unix.EAGAIN // io_uring then repeats the open in a thread that may wait
	case len(op.waitsAt) == 0:
		return f.await(op.call, op)
	case op.caller.TID == 0 || op.isRetry() || op.followsLookup() || op.byDescriptor && proc.ChangesByDescriptor(op.caller.TID):
		// The kernel retries only once, and only a thread that it names can be known again.
		return f.refuse(op, r.Claims)
	}
	return f.askForRetry(op)
}

// submit replaces an operation's hold by a new request, granted or waiting.
func (f *fileSystem) submit(op *operation, r locks.Request) error {
	op.hold.release()
	f.hosts.beforeEnqueue()
	// Only a call that completes a rewrite may go ahead of the queue by it.
	if op.access == namelock.Use {
		f.rewrites.kept.Drop(op.caller.TID)
	}
	// The hold of an open outlasts its call, and so may that of a link.
	r.Party.Caller = op.caller
	if r.Kind == locks.Open || op.node != nil {
		r.Party = f.describe(op.call)
	}
	hold, err := f.Locks.Submit(r)
	op.hold.own(hold)
	f.rewrites.continueIn(hold, op.caller.TID)
	return err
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
	if f.exempt(name) {
		return claims
	}
	held := locks.File{Name: name}
	if links > 1 {
		held.Inode = f.nodes.inode(file)
	}
	return f.Locks.Claims(claims, held, mode)
}
