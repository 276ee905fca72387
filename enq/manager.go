package enq

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"dsfs/internal/common/brief"
)

// A Manager is one lock table. The zero value is empty and ready, and it is
// safe for concurrent use.
type Manager struct {
	mu       brief.Mutex
	seq      uint64
	queues   map[key]*queue
	enqueues map[Token]*Enqueue
	// pinners maps a hold to the waiters that pin it.
	pinners map[Token]*pinners
}

// Obtain waits until the request is granted. If ctx ends first, which is how
// to time out, it returns the context's cause and nothing is held. A request
// that closes a certain deadlock fails with [ErrDeadlock]. If its cycle needs the
// order of a queue, that order is changed and no one fails.
func (m *Manager) Obtain(ctx context.Context, r Request) (*Enqueue, error) {
	m.mu.Lock()
	e, err := m.submit(r, false)
	if err == nil {
		if cycle := e.deadlock(); cycle != nil && cycle.Certain {
			e.release()
			err = fmt.Errorf("%w among %v", ErrDeadlock, cycle.Tokens)
		}
		e.reorder()
	}
	m.mu.Unlock()
	if err != nil {
		return nil, err
	}
	select {
	case <-e.Done():
	case <-ctx.Done():
		if e.Withdraw() {
			return nil, context.Cause(ctx)
		}
	}
	if !e.Held() {
		return nil, ErrReleased
	}
	return e, nil
}

// TryObtain grants the request at once, or fails with [ErrBusy].
func (m *Manager) TryObtain(r Request) (*Enqueue, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.test(r); err != nil {
		return nil, err
	}
	return m.submit(r, false)
}

// Test returns what TryObtain would, and changes nothing.
func (m *Manager) Test(r Request) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.test(r)
}

// Submit queues the request and returns at once. The caller decides how long
// to wait for [Enqueue.Done], and what to do about [Enqueue.Deadlock] and
// [Enqueue.Misplaced].
func (m *Manager) Submit(r Request) (*Enqueue, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.submit(r, false)
}

// Impose records a hold that exists already, whatever it conflicts with.
func (m *Manager) Impose(r Request) (*Enqueue, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.submit(r, true)
}

// Find returns the hold or waiter with the token, or nil.
func (m *Manager) Find(t Token) *Enqueue {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.enqueues[t]
}

// Holders returns, oldest first, the holds that overlap any of the resources.
// pid is the process whose Step resources are meant.
func (m *Manager) Holders(pid int, resources ...Resource) []*Enqueue {
	m.mu.Lock()
	defer m.mu.Unlock()
	var holders []*Enqueue
	for _, r := range resources {
		for s := range (Claim{Resource: r, Mode: Exclusive}).spots(pid) {
			q := m.queues[s.key]
			if q == nil {
				continue
			}
			for _, a := range conflicts[s.access] {
				for hold := range q.held[a].all() {
					holders = append(holders, hold.of)
				}
			}
		}
	}
	slices.SortFunc(holders, byArrival)
	return slices.Compact(holders)
}

func byArrival(a, b *Enqueue) int { return cmp.Compare(a.seq, b.seq) }

func (m *Manager) test(r Request) error {
	if err := validate(r.Claims); err != nil {
		return err
	}
	inside := m.nest(r.Inside)
	for _, c := range r.Claims {
		for s := range c.spots(r.Owner.PID) {
			if q := m.queues[s.key]; q != nil && q.blocks(s.access, inside, math.MaxUint64) {
				return ErrBusy
			}
		}
	}
	return nil
}

// nest leaves out waiters: there is no being inside what is not yet held.
func (m *Manager) nest(tokens []Token) nest {
	n := slices.DeleteFunc(slices.Clone(tokens), func(t Token) bool {
		e := m.enqueues[t]
		return e != nil && e.state == waiting
	})
	slices.Sort(n)
	return slices.Compact(n)
}

func (m *Manager) submit(r Request, impose bool) (*Enqueue, error) {
	if err := validate(r.Claims); err != nil {
		return nil, err
	}
	if m.enqueues == nil {
		m.queues, m.enqueues, m.pinners = map[key]*queue{}, map[Token]*Enqueue{}, map[Token]*pinners{}
	}
	if m.enqueues[r.Token] != nil {
		return nil, fmt.Errorf("%w: token %q is in use", ErrInvalid, r.Token)
	}
	m.seq++
	if r.Token == "" {
		r.Token = m.freeToken()
	}
	if r.Since.IsZero() {
		r.Since = time.Now()
	}
	e := &Enqueue{m: m, token: r.Token, seq: m.seq, owner: r.Owner, since: r.Since, inside: m.nest(r.Inside)}
	m.enqueues[e.token] = e
	e.place(r.Claims)
	if impose || !slices.ContainsFunc(e.entries, (*entry).blocked) {
		e.state, e.done = held, closed
		for _, en := range e.entries {
			en.hold()
		}
		return e, nil
	}
	e.done = make(chan struct{})
	for _, en := range e.entries {
		en.wait()
	}
	e.advance()
	e.pin(r.Pins)
	return e, nil
}

// freeToken is the arrival number, moved past any that a caller has chosen.
func (m *Manager) freeToken() Token {
	for ; ; m.seq++ {
		if t := Token(strconv.FormatUint(m.seq, 10)); m.enqueues[t] == nil {
			return t
		}
	}
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// vacate takes entries out of the table, and grants what they were blocking.
func (m *Manager) vacate(entries []*entry) {
	for _, en := range entries {
		en.leave()
		en.queue.size--
		if en.queue.size == 0 {
			delete(m.queues, en.queue.key)
		}
	}
	wake(entries, nil)
}

// wake grants, in order of arrival, free and whatever the entries' queues no longer block.
func wake(entries []*entry, free []*Enqueue) {
	for _, en := range entries {
		free = en.queue.unstall(free)
	}
	slices.SortFunc(free, byArrival)
	for _, e := range free {
		e.advance()
	}
}
