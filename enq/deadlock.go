package enq

import (
	"iter"
	"slices"
)

// A Cycle is a deadlock.
type Cycle struct {
	// Tokens starts with a waiter. Each waiter is blocked by the next token,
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
	if tokens := e.search(true); tokens != nil {
		return &Cycle{Tokens: tokens, Certain: true}
	}
	if tokens := e.search(false); tokens != nil {
		return &Cycle{Tokens: tokens}
	}
	return nil
}

// pin replaces a waiter's pins, and notes whether it now closes a cycle.
func (e *Enqueue) pin(pins []Pin) {
	e.unpin()
	e.pins = slices.Clone(pins)
	pinners := e.m.pinners
	for _, p := range pins {
		if pinners[p.Hold] == nil {
			pinners[p.Hold] = map[*Enqueue]bool{}
		}
		pinners[p.Hold][e] = pinners[p.Hold][e] || p.Certain
	}
	e.closedCycle = e.search(false) != nil
}

func (e *Enqueue) unpin() {
	pinners := e.m.pinners
	for _, p := range e.pins {
		if delete(pinners[p.Hold], e); len(pinners[p.Hold]) == 0 {
			delete(pinners, p.Hold)
		}
	}
	e.pins, e.closedCycle = nil, false
}

// search looks breadth first for a way from waiter e back to itself.
func (e *Enqueue) search(certainOnly bool) []Token {
	if !e.awaited(certainOnly) {
		return nil
	}
	from := map[*Enqueue]*Enqueue{}
	for frontier := []*Enqueue{e}; len(frontier) > 0; frontier = frontier[1:] {
		at := frontier[0]
		// One step back to e ends the search, however many others pin the hold.
		if certain, pins := e.m.pinners[at.token][e]; pins && at.state == held && (certain || !certainOnly) {
			return trail(from, e, at)
		}
		for next := range at.awaits(certainOnly) {
			if next == e {
				return trail(from, e, at)
			}
			if from[next] == nil {
				from[next] = at
				frontier = append(frontier, next)
			}
		}
	}
	return nil
}

func trail(from map[*Enqueue]*Enqueue, first, last *Enqueue) []Token {
	tokens := []Token{last.token}
	for at := last; at != first; at = from[at] {
		tokens = append(tokens, from[at].token)
	}
	slices.Reverse(tokens)
	return tokens
}

// awaits yields a waiter's blockers, or the waiters that pin a hold.
func (e *Enqueue) awaits(certainOnly bool) iter.Seq[*Enqueue] {
	return func(yield func(*Enqueue) bool) {
		if e.state == held {
			for waiter, certain := range e.m.pinners[e.token] {
				if (certain || !certainOnly) && !yield(waiter) {
					return
				}
			}
			return
		}
		for _, en := range e.entries {
			for blocker := range en.blockers() {
				if !yield(blocker) {
					return
				}
			}
		}
	}
}

// awaited is false only if nothing leads to waiter e, so that it is in no cycle.
func (e *Enqueue) awaited(certainOnly bool) bool {
	for _, p := range e.pins {
		hold := e.m.enqueues[p.Hold]
		if hold != nil && (p.Certain || !certainOnly) && slices.ContainsFunc(hold.entries, (*entry).mayBlock) {
			return true
		}
	}
	return slices.ContainsFunc(e.entries, (*entry).mayBlock)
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
