package fs

import (
	"errors"
	"sync"
	"sync/atomic"

	"dsfs/internal/locks"
)

// errSuspended ends a handler with no reply. It is run again after the wait.
var errSuspended = errors.New("the request is suspended")

// A suspension is a request that waits for its enqueue outside its handler,
// whose stack would be most of what a waiter costs.
type suspension struct {
	call call
	op   *operation
	hold *locks.Hold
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

// await waits for a grant, or takes the hold over and returns errSuspended.
func (f *fileSystem) await(c call, op *operation, hold **locks.Hold) error {
	if c.resumed != nil || !(*hold).Waiting() {
		return (*hold).Wait(c)
	}
	op.act = nil // it would keep go-fuse's copy of the request alive
	t := &f.suspensions
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[uint64]*suspension{}
	}
	s := &suspension{call: c, op: op, hold: *hold, interrupt: make(chan struct{})}
	s.call.resumed = s
	t.all[c.unique], *hold = s, nil
	t.count.Add(1)
	return errSuspended
}

func (s *suspension) wait() { s.err = s.hold.Wait(&s.call) }

// take returns the hold that was waited for, or why there is none.
func (s *suspension) take() (*locks.Hold, error) {
	hold := s.hold
	s.hold = nil
	return hold, s.err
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
	release(s.hold)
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
