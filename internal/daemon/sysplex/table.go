package sysplex

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/sysplex/replica"
)

var errMixed = &fault.Error{Errno: syscall.EINVAL, Message: "in a sysplex, one request cannot mix datasets or systems scope with another scope"}

// isGlobal reports whether claims are all of scope Systems. If not, none may be.
func isGlobal(claims []enq.Claim) (bool, error) {
	global := len(claims) > 0 && claims[0].Scope == enq.Systems
	for _, c := range claims {
		if err := c.Validate(); err != nil {
			return false, err
		}
		if (c.Scope == enq.Systems) != global {
			return false, errMixed
		}
	}
	return global, nil
}

// find returns a global request that is still in the table, or nil.
func (m *Member) find(token enq.Token) (*session, *replica.Entry) {
	s := m.current.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s, s.replica.Find(token)
}

// entryOf returns nil if e is local or released, and so safe to change directly.
// A hold that was lost comes back under the next lease with the same token, and
// must then stay until its job's dispositions are complete.
func (m *Member) entryOf(e *enq.Enqueue) (*session, *replica.Entry) {
	s, entry := m.find(e.Token())
	if entry == nil || entry.Enqueue != e {
		return s, nil
	}
	return s, entry
}

// Manager implements locks.Table.
func (m *Member) Manager() *enq.Manager { return &m.manager }

// Submit implements locks.Table. Between leases it fails with EIO.
func (m *Member) Submit(r enq.Request) (*enq.Enqueue, locks.Lease, error) {
	if global, err := isGlobal(r.Claims); err != nil {
		return nil, nil, err
	} else if !global {
		e, err := m.manager.Submit(r)
		return e, locks.Forever, err
	}
	s, err := m.session()
	if err != nil {
		return nil, nil, err
	}
	r.Owner.System, r.Since, r.Relations = m.config.System, time.Now(), m.portable(r.Relations)
	if err := s.send(replica.NewOp(replica.Submit, r)); err != nil {
		return nil, nil, m.cutOff(err)
	}
	if _, e := m.find(r.Token); e != nil {
		return e.Enqueue, s.lease, nil
	}
	if err := s.lease.Err(); err != nil {
		return nil, nil, m.cutOff(err)
	}
	return nil, nil, &fault.Error{Errno: syscall.ECANCELED, Message: "the wait was cancelled"}
}

// portable leaves out the local waiters that a request claims to be inside,
// which other hosts would take for holds.
func (m *Member) portable(r enq.Relations) enq.Relations {
	r.Inside = slices.DeleteFunc(slices.Clone(r.Inside), func(t enq.Token) bool {
		e := m.manager.Find(t)
		return e != nil && !e.Held()
	})
	return r
}

// Relate implements locks.Table.
func (m *Member) Relate(e *enq.Enqueue, r enq.Relations) {
	s, global := m.entryOf(e)
	if global == nil {
		e.Relate(r)
		return
	}
	r = m.portable(r)
	s.mu.Lock()
	needless := e.Held() || global.Related(r)
	s.mu.Unlock()
	if !needless {
		_ = s.send(replica.NewOp(replica.Relate, enq.Request{Token: e.Token(), Relations: r})) // if the lease is lost, the wait fails
	}
}

// Rebind implements locks.Table.
func (m *Member) Rebind(e *enq.Enqueue, claims []enq.Claim) error {
	return m.changeClaims(e, claims, replica.Rebind, e.Rebind)
}

// Extend implements locks.Table.
func (m *Member) Extend(e *enq.Enqueue, claims []enq.Claim) error {
	return m.changeClaims(e, claims, replica.Extend, e.Extend)
}

// changeClaims sends an op for a global hold, and calls local for any other.
func (m *Member) changeClaims(e *enq.Enqueue, claims []enq.Claim, verb replica.Verb, local func([]enq.Claim) error) error {
	s, entry := m.entryOf(e)
	switch global, err := isGlobal(claims); {
	case err != nil:
		return err
	case !e.Held():
		return enq.ErrReleased
	case global != (entry != nil):
		return errMixed
	case !global:
		return local(claims)
	}
	if err := s.send(replica.NewOp(verb, enq.Request{Token: e.Token(), Claims: claims})); err != nil {
		return m.cutOff(err)
	}
	if !e.Held() {
		return enq.ErrReleased
	}
	return nil
}

// Withdraw implements locks.Table.
func (m *Member) Withdraw(e *enq.Enqueue) bool {
	s, global := m.entryOf(e)
	if global == nil {
		return e.Withdraw()
	}
	withdrawn, _ := s.withdraw(global) // if the lease is lost, the wait fails for that
	return withdrawn
}

// Cancel implements locks.Table.
func (m *Member) Cancel(token enq.Token) error {
	s, global := m.find(token)
	if global == nil {
		return syscall.ENOENT
	}
	switch withdrawn, err := s.withdraw(global); {
	case err != nil:
		return syscall.EIO
	case !withdrawn:
		return syscall.EBUSY
	}
	return nil
}

// withdraw leaves it to the log to say whether the grant came first.
func (s *session) withdraw(e *replica.Entry) (bool, error) {
	if e.Held() {
		return false, nil
	}
	if err := s.send(replica.NewOp(replica.Withdraw, enq.Request{Token: e.Token()})); err != nil {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.Withdrawn(), nil
}

// Release implements locks.Table.
func (m *Member) Release(e *enq.Enqueue) { m.release(e, 0) }

// ReleaseClosed implements locks.Table.
func (m *Member) ReleaseClosed(e *enq.Enqueue) { m.release(e, closeDelay) }

func (m *Member) release(e *enq.Enqueue, delay time.Duration) {
	if s, global := m.entryOf(e); global == nil {
		e.Release()
	} else {
		_ = s.sendWithin(delay, replica.NewOp(replica.Release, enq.Request{Token: e.Token()})) // if the lease is lost, it is purged
	}
}

// session returns the current session, if it can take requests.
func (m *Member) session() (*session, error) {
	s := m.current.Load()
	if err := s.check(); err != nil {
		return nil, m.cutOff(err)
	}
	return s, nil
}

func (m *Member) cutOff(reason error) error {
	return &fault.Error{Errno: syscall.EIO, Message: fmt.Sprintf("this host is out of sysplex %q (%v); try again once .ctl/status shows that it has a lease", m.config.Name, reason)}
}
