package fs

import (
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/retry"
)

// A pendingRetry is a call that was answered ESTALE. It keeps the call's place in
// the queue, or its grant, for when the kernel makes the call again.
type pendingRetry struct {
	op   *operation
	hold holdOwner
	// walked is set once the thread has looked up the name of the call's node.
	walked atomic.Bool
}

func (p *pendingRetry) Drop() {
	f := p.op.f
	f.tries.end(f.Memory, p.op.caller.TID, func(try *firstTry) bool { return try.unique == p.op.unique })
	p.hold.release()
}

// isRetry reports whether the operation is the second try of a system call. The
// thread's last call may instead have been another, whose retry failed unseen.
func (op *operation) isRetry() bool {
	if op.previous == nil {
		return false
	}
	first := op.previous.op
	return first.opcode == op.opcode && first.at == op.at && first.also == op.also
}

// askForRetry returns ESTALE, and keeps the operation's hold for the retry.
func (f *fileSystem) askForRetry(op *operation) error {
	f.keepForRetry(op)
	return unix.ESTALE
}

func (f *fileSystem) keepForRetry(op *operation) {
	if op.caller.TID == 0 {
		return
	}
	op.previous = nil
	pending, queued, waitsAt := &pendingRetry{op: op}, op.hold.waiting(), op.waitsAt
	op.hold.transferTo(&pending.hold)
	f.retries.Add(op.caller.TID, pending, queued)
	if queued {
		for _, n := range waitsAt {
			f.kernel.ExpireAttributes(n.id)
		}
	}
}

// awaitRetry waits, in a GETATTR of a node, for the grant of the call that the
// thread is on its way back to. Mostly there is none.
func (f *fileSystem) awaitRetry(c call, id uint64) (err error) {
	var op *operation
	if c.resumed != nil {
		op = c.resumed.op
		defer op.hold.release()
		err = c.resumed.handBack(op)
	} else if pending := f.retries.TakeQueued(c.caller.TID, func(p *pendingRetry) bool { return p.op.canWaitAt(id) }); pending != nil {
		op = pending.op
		defer op.hold.release()
		pending.hold.transferTo(&op.hold)
		op.willRetry = true
		err = f.await(c, op)
	}
	for op != nil && err == nil {
		// The names may have moved meanwhile, and the retry cannot wait.
		lock := f.lockPlaces(namelock.Use, op.at, op.also)
		request, failed := op.plan()
		lock.Unlock()
		if failed != nil || op.holds(request) {
			f.keepForRetry(op)
			return nil // the retry will meet any error again
		}
		err = f.submit(op, request)
		if err == nil {
			err = f.await(c, op)
		}
	}
	return err
}

func (op *operation) canWaitAt(id uint64) bool {
	return slices.ContainsFunc(op.waitsAt, func(n *node) bool { return n.id == id })
}

// observe tells whether a thread may still be on its way to a request.
func (f *fileSystem) observe(tid int) retry.Observation {
	before := proc.RunTime(tid)
	st, err := proc.ReadStat(tid)
	var channel proc.WaitChannel
	if st.State == 'S' || st.State == 'D' {
		channel = proc.ReadWaitChannel(tid)
	}
	seen := retry.Observation{RunTime: proc.RunTime(tid)}
	// The state and the channel are of one sleep only if the thread did not run in between.
	oneSleep := channel != "" && before != 0 && before == seen.RunTime
	switch {
	case err != nil, st.State == 'Z', st.State == 'X', st.State == 'T', channel.IsVfork():
		seen.Activity = retry.Left
	case st.State != 'S', channel.IsFUSE():
	case oneSleep:
		seen.Activity = retry.Left
	case f.kernel.Idle(): // or else it may be waiting for a request that is yet to be read
		seen.Activity = retry.SeemsIdle
	}
	return seen
}
