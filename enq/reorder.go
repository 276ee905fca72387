package enq

import "slices"

// Ahead returns a token that names no hold. A waiter that is inside Ahead of its
// own token precedes the waiters that preceded it, and still waits for every hold.
func Ahead(waiter Token) Token { return "ahead of " + waiter }

// OnlyQueued reports whether e waits for other waiters, and for no hold.
func (e *Enqueue) OnlyQueued() bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return e.onlyQueued()
}

func (e *Enqueue) onlyQueued() bool {
	stop := func(*Enqueue) bool { return false }
	return e.state == waiting && !slices.ContainsFunc(e.entries, func(en *entry) bool { return !en.yieldHolds(stop) })
}

// Misplaced reports whether e is only queued, behind waiters that in turn wait for
// it. Putting it [Ahead] grants it and solves the cycle. That fails no one, so a
// pin counts even if it is a guess.
func (e *Enqueue) Misplaced() bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return e.pinsABlocker(false) && e.onlyQueued() && e.search(edges{queues: true}) != nil
}

// Blocks reports whether a waiter may be waiting for the hold e.
func (e *Enqueue) Blocks() bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return slices.ContainsFunc(e.entries, (*entry).mayBlock)
}

// reorder solves the certain cycles through e that need the order of a queue. No
// one precedes a waiter that has been put ahead, so each is moved at most once.
func (e *Enqueue) reorder() {
	for e.state == waiting {
		behind := e.m.firstQueued(e.search(edges{certain: true, queues: true}))
		if behind == nil {
			return
		}
		behind.relate(Relations{Inside: append(slices.Clone(behind.inside), Ahead(behind.token)), Pins: behind.pins})
		behind.reorder()
	}
}

// firstQueued returns the first waiter of a cycle that waits for another waiter, or nil.
func (m *Manager) firstQueued(cycle []Token) *Enqueue {
	for i, token := range cycle {
		e, next := m.enqueues[token], m.enqueues[cycle[(i+1)%len(cycle)]]
		if e.state == waiting && next.state == waiting {
			return e
		}
	}
	return nil
}
