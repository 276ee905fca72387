package enq

import (
	"iter"
	"slices"
)

// A Cycle is a deadlock.
type Cycle struct {
	// Tokens has waiters and holds by turns. Each waiter is blocked by the next,
	// each hold is pinned by the next, and the last leads back to the first.
	Tokens  []Token
	Certain bool
}

// Deadlock returns the cycle that e's wait closed, if it still stands, or nil.
func (e *Enqueue) Deadlock() *Cycle {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return e.deadlock()
}

func (e *Enqueue) deadlock() *Cycle {
	if !e.closedCycle {
		return nil
	}
	if tokens := e.search(edges{certain: true}); tokens != nil {
		return &Cycle{Tokens: tokens, Certain: true}
	}
	if tokens := e.search(edges{}); tokens != nil {
		return &Cycle{Tokens: tokens}
	}
	return nil
}

// pinners is the waiters that pin one hold.
type pinners struct{ all, certain map[*Enqueue]bool }

func (p *pinners) set(certainOnly bool) map[*Enqueue]bool {
	switch {
	case p == nil:
		return nil
	case certainOnly:
		return p.certain
	}
	return p.all
}

// pin replaces a waiter's pins, and notes whether it now closes a cycle.
func (e *Enqueue) pin(pins []Pin) {
	e.unpin()
	e.pins = slices.Clone(pins)
	for _, p := range pins {
		by := e.m.pinners[p.Hold]
		if by == nil {
			by = &pinners{map[*Enqueue]bool{}, map[*Enqueue]bool{}}
			e.m.pinners[p.Hold] = by
			e.m.setPinned(p.Hold, true)
		}
		by.all[e] = true
		if p.Certain {
			by.certain[e] = true
		}
	}
	e.closedCycle = e.search(edges{}) != nil
}

func (e *Enqueue) unpin() {
	for _, p := range e.pins {
		by := e.m.pinners[p.Hold]
		if by == nil {
			continue // the hold was listed twice
		}
		delete(by.certain, e)
		delete(by.all, e)
		if len(by.all) == 0 {
			delete(e.m.pinners, p.Hold)
			e.m.setPinned(p.Hold, false)
		}
	}
	e.pins, e.closedCycle = nil, false
}

// edges says which a search follows, besides those from a waiter to a hold.
type edges struct {
	// certain leaves out the pins that are guesses.
	certain bool
	// queues adds the edges from a waiter to those that precede it.
	queues bool
}

// search looks breadth first for a way from waiter e back to itself.
func (e *Enqueue) search(follow edges) []Token {
	if !e.pinsABlocker(follow.certain) && (!follow.queues || !slices.ContainsFunc(e.entries, (*entry).mayBlock)) {
		return nil
	}
	from := map[*Enqueue]*Enqueue{}
	for frontier := []*Enqueue{e}; len(frontier) > 0; frontier = frontier[1:] {
		at := frontier[0]
		for next := range at.awaits(e, follow) {
			if next == e {
				return route(from, e, at)
			}
			if from[next] != nil {
				continue
			}
			from[next] = at
			// One step back to e ends the search, however many others pin the hold.
			if next.state == held && e.m.pinners[next.token].set(follow.certain)[e] {
				return route(from, e, next)
			}
			frontier = append(frontier, next)
		}
	}
	return nil
}

func route(from map[*Enqueue]*Enqueue, first, last *Enqueue) []Token {
	tokens := []Token{last.token}
	for at := last; at != first; at = from[at] {
		tokens = append(tokens, from[at].token)
	}
	slices.Reverse(tokens)
	return tokens
}

// awaits yields the blockers of a waiter that may lead to target, or the waiters that pin a hold.
func (e *Enqueue) awaits(target *Enqueue, follow edges) iter.Seq[*Enqueue] {
	return func(yield func(*Enqueue) bool) {
		if e.state == held {
			for waiter := range e.m.pinners[e.token].set(follow.certain) {
				if !yield(waiter) {
					return
				}
			}
			return
		}
		for _, en := range e.entries {
			for blocker := range en.leads(target, follow.queues) {
				if !yield(blocker) {
					return
				}
			}
		}
	}
}

// pinsABlocker is false only if no one waits for a hold that e pins.
func (e *Enqueue) pinsABlocker(certainOnly bool) bool {
	return slices.ContainsFunc(e.pins, func(p Pin) bool {
		hold := e.m.enqueues[p.Hold]
		return hold != nil && (p.Certain || !certainOnly) && slices.ContainsFunc(hold.entries, (*entry).mayBlock)
	})
}

// mayBlock is false only if no waiter is blocked by en.
func (en *entry) mayBlock() bool {
	for _, other := range conflicts[en.access] {
		if en.queue.waiting[other] == 0 {
			continue
		}
		if en.lane == nil || len(en.lane.nest) > 0 {
			return true
		}
		if last := en.lane.waiting[other].back; last != nil && last.entry.of.seq > en.of.seq {
			return true
		}
	}
	return false
}
