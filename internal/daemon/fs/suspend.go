package fs

import (
	"errors"
	"sync"
	"sync/atomic"
)

// errSuspended ends a handler with no reply. It is run again after the wait.
var errSuspended = errors.New("the request is suspended")

// A suspension is a request that waits for its enqueue outside its handler,
// whose stack would be most of what a waiter costs.
type suspension struct {
	call call
	op   *operation
	hold holdOwner
	// err is how the wait ended.
	err error
	// interrupt stands in for go-fuse, which knows only the requests in hand.
	interrupt   chan struct{}
	interrupted bool
}

// suspensions holds them by request, until each has been answered.
type suspensions struct {
	count atomic.Int32
	mu    sync.Mutex
	all   map[uint64]*suspension
}

// await waits for an operation's grant, or takes its hold over and returns errSuspended.
func (f *fileSystem) await(c call, op *operation) error {
	if c.resumed != nil || !op.hold.waiting() {
		return op.hold.get().Wait(c)
	}
	if op.node != nil && len(op.waitsAt) == 0 {
		c.leave(note{At: op.at.record(), Began: op.began.UnixNano()})
	}
	op.act = nil // it would keep go-fuse's copy of the request alive
	t := &f.suspensions
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[uint64]*suspension{}
	}
	s := &suspension{call: c, op: op, interrupt: make(chan struct{})}
	s.call.resumed = s
	op.hold.transferTo(&s.hold)
	t.all[c.unique] = s
	t.count.Add(1)
	return errSuspended
}

func (s *suspension) wait() { s.err = s.hold.get().Wait(&s.call) }

// handBack returns the hold to its operation, and tells how the wait ended.
func (s *suspension) handBack(op *operation) error {
	s.hold.transferTo(&op.hold)
	return s.err
}

func (t *suspensions) get(unique uint64) *suspension {
	if t.count.Load() == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[unique]
}

func (t *suspensions) end(unique uint64, s *suspension) {
	s.hold.release()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, unique)
	t.count.Add(-1)
}

// interrupt reports whether the request was a suspended one.
func (t *suspensions) interrupt(unique uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.all[unique]
	if s != nil && !s.interrupted {
		s.interrupted = true
		close(s.interrupt)
	}
	return s != nil
}
