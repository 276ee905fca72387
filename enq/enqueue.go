package enq

import (
	"context"
	"slices"
	"time"
)

type state uint8

const (
	waiting state = iota
	held
	released
)

// An Enqueue is a submitted request: a waiter, and then a hold.
type Enqueue struct {
	m     *Manager
	token Token
	seq   uint64
	owner Owner
	done  chan struct{}

	// The rest is guarded by m.mu.
	state   state
	since   time.Time
	claims  []Claim
	entries []*entry
	// index is nil until a large hold needs it.
	index  *claimIndex
	inside nest
	pins   []Pin
	// stalls counts the stalled entries.
	stalls int
	// closedCycle is set if the wait completed a cycle when it began.
	closedCycle bool
}

// Token returns the enqueue's name in the table.
func (e *Enqueue) Token() Token { return e.token }

// Owner returns the request's owner.
func (e *Enqueue) Owner() Owner { return e.owner }

// Done returns a channel that is closed once the enqueue no longer waits.
func (e *Enqueue) Done() <-chan struct{} { return e.done }

// Held reports whether the enqueue is granted and not yet released.
func (e *Enqueue) Held() bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return e.state == held
}

// Claims returns what the enqueue holds or waits for.
func (e *Enqueue) Claims() []Claim {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return slices.Clone(e.claims)
}

// Release ends the hold or the wait. A second call does nothing.
func (e *Enqueue) Release() {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	e.release()
}

// Withdraw releases the enqueue only if it is waiting, and reports whether it was.
func (e *Enqueue) Withdraw() bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if e.state != waiting {
		return false
	}
	e.release()
	return true
}

// Relate replaces a waiter's relations, which may grant it. It lets a caller
// put off working them out until it knows that the request must wait.
func (e *Enqueue) Relate(r Relations) {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	e.relate(r)
}

func (e *Enqueue) relate(r Relations) {
	if e.state != waiting {
		return
	}
	if inside := e.m.nest(r.Inside); !slices.Equal(inside, e.inside) {
		e.inside = inside
		for _, en := range e.entries {
			en.leave()
			en.wait()
		}
		wake(e.entries, []*Enqueue{e})
	}
	if e.state == waiting {
		e.pin(r.Pins)
	}
}

// Upgrade makes every claim of a hold exclusive. It waits for the other
// holders, ahead of the queue, and fails as Obtain does with the hold
// unchanged. Of two holders that both upgrade, the second gets [ErrDeadlock].
func (e *Enqueue) Upgrade(ctx context.Context) error {
	e.m.mu.Lock()
	state, claims := e.state, inMode(e.claims, Exclusive)
	relations := Relations{Inside: append(slices.Clone(e.inside), e.token), Pins: []Pin{{e.token, true}}}
	e.m.mu.Unlock()
	if state != held {
		return ErrReleased
	}
	upgrade, err := e.m.Obtain(ctx, Request{Claims: claims, Owner: e.owner, Relations: relations})
	if err != nil {
		return err
	}
	defer upgrade.Release()
	return e.Rebind(claims)
}

// Downgrade makes every claim of a hold shared, and admits the readers at the
// head of the queue.
func (e *Enqueue) Downgrade() error { return e.Rebind(inMode(e.Claims(), Shared)) }

// Rebind replaces a hold's claims at once, whatever they conflict with. The
// caller must have kept others off any claim that is new: to follow a rename,
// say, it holds both names meanwhile. It fails with [ErrReleased] unless the
// enqueue is held.
func (e *Enqueue) Rebind(claims []Claim) error {
	if err := validate(claims); err != nil {
		return err
	}
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if e.state != held {
		return ErrReleased
	}
	old := e.entries
	e.place(claims)
	for _, en := range e.entries {
		en.hold()
	}
	e.m.vacate(old)
	return nil
}

func inMode(claims []Claim, mode Mode) []Claim {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Mode = mode
	}
	return claims
}

// place makes an entry for each distinct spot of claims, on no list as yet.
func (e *Enqueue) place(claims []Claim) {
	e.claims, e.entries, e.index = slices.Clone(claims), make([]*entry, 0, 4), nil
	var taken map[spot]bool
	if len(claims) > 1 {
		taken = make(map[spot]bool, len(claims))
	}
	for _, c := range claims {
		for s := range c.spots(e.owner.PID) {
			if taken[s] {
				break // and so are the directories above
			}
			if taken != nil {
				taken[s] = true
			}
			e.enter(s)
		}
	}
}

// enter makes an entry for a spot, on no list as yet.
func (e *Enqueue) enter(s spot) *entry {
	q := e.m.queues[s.key]
	if q == nil {
		q = &queue{key: s.key}
		e.m.queues[s.key] = q
	}
	q.size++
	en := &entry{of: e, queue: q, access: s.access}
	en.place.entry, en.stall.entry = en, en
	e.entries = append(e.entries, en)
	return en
}

// advance grants a waiter, or stalls it wherever it is blocked. It checks
// every queue, since an inside request may have overtaken it in any of them.
func (e *Enqueue) advance() {
	for _, en := range e.entries {
		en.setStalled(en.blocked())
	}
	if e.stalls > 0 {
		return
	}
	for _, en := range e.entries {
		en.leave()
		en.hold()
	}
	e.since = time.Now()
	e.endWait(held)
}

func (e *Enqueue) endWait(next state) {
	e.unpin()
	e.state = next
	close(e.done)
}

func (e *Enqueue) release() {
	if e.state == released {
		return
	}
	if e.state == waiting {
		e.endWait(released)
	}
	e.state = released
	delete(e.m.enqueues, e.token)
	e.m.vacate(e.entries)
	e.entries = nil
}
