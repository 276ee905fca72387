package locks

import (
	"context"
	"syscall"

	"dsfs/enq"
)

// A Table orders requests. On one host it is a manager and no more. In a
// sysplex it keeps the managers of all hosts in step, so its methods may block.
type Table interface {
	// Manager is for reading. Every change goes through the other methods,
	// and shows in the manager by the time that they return.
	Manager() *enq.Manager
	Submit(enq.Request) (*enq.Enqueue, Lease, error)
	// Inherit returns the place of a request that the last daemon made. It is called for
	// the holds and then for the waiters, each in their order.
	Inherit(r enq.Request, held bool) (*enq.Enqueue, Lease, error)
	Relate(*enq.Enqueue, enq.Relations)
	Rebind(*enq.Enqueue, []enq.Claim) error
	Extend(*enq.Enqueue, []enq.Claim) error
	Withdraw(*enq.Enqueue) bool
	Release(*enq.Enqueue)
	// ReleaseClosed is Release for a file that its program has closed and is not
	// waiting on, so it may take a little longer.
	ReleaseClosed(*enq.Enqueue)
	// Settle is Mount.Settle for the other hosts that are in a waiter's way.
	Settle(*enq.Enqueue)
	// Cancel ends the wait of another host's request.
	Cancel(enq.Token) error
}

// A Lease is this host's right to an enqueue. Once lost, it never comes back.
type Lease interface {
	// Err is not nil from the moment that the lease may have been lost.
	Err() error
	// Done is closed soon after.
	Done() <-chan struct{}
}

// Forever is the lease of an enqueue that no other host can be granted.
var Forever Lease = context.Background()

// NewLocalTable returns the table of a single host.
func NewLocalTable() Table { return new(localTable) }

type localTable struct{ manager enq.Manager }

func (t *localTable) Manager() *enq.Manager { return &t.manager }

func (t *localTable) Submit(r enq.Request) (*enq.Enqueue, Lease, error) {
	e, err := t.manager.Submit(r)
	return e, Forever, err
}

func (t *localTable) Inherit(r enq.Request, held bool) (*enq.Enqueue, Lease, error) {
	if !held {
		return t.Submit(r)
	}
	e, err := t.manager.Impose(r)
	return e, Forever, err
}

func (*localTable) Relate(e *enq.Enqueue, r enq.Relations)     { e.Relate(r) }
func (*localTable) Rebind(e *enq.Enqueue, c []enq.Claim) error { return e.Rebind(c) }
func (*localTable) Extend(e *enq.Enqueue, c []enq.Claim) error { return e.Extend(c) }
func (*localTable) Withdraw(e *enq.Enqueue) bool               { return e.Withdraw() }
func (*localTable) Release(e *enq.Enqueue)                     { e.Release() }
func (*localTable) ReleaseClosed(e *enq.Enqueue)               { e.Release() }
func (*localTable) Settle(*enq.Enqueue)                        {}
func (*localTable) Cancel(enq.Token) error                     { return syscall.ENOENT }
