package locks

import (
	"maps"
	"slices"
	"sync"
	"time"

	"dsfs/enq"
	"dsfs/internal/daemon/waitgraph"
)

// This file has the reasons for which a waiter leaves its place in the queue. It
// does so by a change of its own relations, which is one operation in a sysplex's
// log. So every host sees the same order, though only the waiter's host decides.

// advance takes a waiter past what need not hold it up, and reports whether there
// was any. It reads nothing of /proc.
func (h *Hold) advance() bool {
	spared := h.passSpared()
	if h.entry.Misplaced() || h.entry.OnlyQueued() && h.isLetGo() {
		return h.moveAhead() || spared
	}
	return spared
}

// passSpared takes a link, rename or unlink past the holds whose content it leaves alone.
func (h *Hold) passSpared() bool {
	return h.request.Effect != waitgraph.ChangesContent && h.extend(&h.passed, h.s.graph.Spared(&h.node))
}

// moveAhead puts a waiter first in its queues, unless it was already.
func (h *Hold) moveAhead() bool { return h.extend(&h.passed, []enq.Token{enq.Ahead(h.Token())}) }

// isLetGo reports whether all the waiters ahead want a directory above the request's
// files, and have held it up for long enough.
func (h *Hold) isLetGo() bool {
	_, ahead := h.s.graph.Blockers(h.Token())
	for _, e := range ahead {
		if !onlyAbove(e.Claims(), h.request.Claims) || !h.s.gates.letsGo(h.s, e, h.submitted) {
			return false
		}
	}
	return len(ahead) > 0
}

// onlyAbove reports whether claims meet wanted only by being on directories above it.
func onlyAbove(claims, wanted []enq.Claim) bool {
	return !slices.ContainsFunc(wanted, func(w enq.Claim) bool {
		return slices.ContainsFunc(claims, func(c enq.Claim) bool { return w.Covers(c.Resource) && max(w.Mode, c.Mode) == enq.Exclusive })
	})
}

// firstHoldUp is how long a waiter for a directory at first holds up newcomers.
const firstHoldUp = time.Second

// gates keeps a waiter for a directory from stopping the whole tree. The waiter holds
// up newcomers for a second, in the hope that the present holders finish. If some do
// not, it lets newcomers go until those have, and then holds them up for twice as
// long. So a stalled holder stops no one else, and busy ones cannot starve the waiter.
type gates struct {
	mu       sync.Mutex
	byWaiter map[enq.Token]*gate
}

type gate struct {
	// closed is when the latest hold-up began, and holdUp how long it lasts.
	closed time.Time
	holdUp time.Duration
	// stragglers are the holds that outlasted it. They are set while the gate is open.
	stragglers []enq.Token
}

// letsGo reports whether a waiter for a directory lets a newcomer pass now.
func (all *gates) letsGo(s *Service, waiter *enq.Enqueue, arrived time.Time) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	table := s.table.Manager()
	g := all.of(table, waiter)
	if g == nil {
		return false
	}
	now := time.Now()
	switch {
	case g.stragglers == nil && now.Sub(g.closed) >= g.holdUp:
		g.stragglers = s.graph.Obstacles(waiter.Token())
	case g.stragglers != nil && !slices.ContainsFunc(g.stragglers, func(t enq.Token) bool { return table.Find(t) != nil }):
		*g = gate{closed: now, holdUp: 2 * g.holdUp}
	}
	return g.stragglers != nil || g.holdUp > firstHoldUp && arrived.Before(g.closed)
}

// of returns a waiter's gate, or nil if it has gone. The caller has all.mu.
func (all *gates) of(table *enq.Manager, waiter *enq.Enqueue) *gate {
	if g := all.byWaiter[waiter.Token()]; g != nil {
		return g
	}
	rows := waiter.Rows()
	if len(rows) == 0 {
		return nil
	}
	if all.byWaiter == nil {
		all.byWaiter = map[enq.Token]*gate{}
	}
	maps.DeleteFunc(all.byWaiter, func(t enq.Token, _ *gate) bool { return table.Find(t) == nil })
	// Another host's clock may be ahead of this one's.
	g := &gate{closed: time.Now().Add(-max(time.Since(rows[0].Since), 0)), holdUp: firstHoldUp}
	all.byWaiter[waiter.Token()] = g
	return g
}
