package enq

import (
	"cmp"
	"runtime"
	"slices"
	"time"
)

// maxBlockers keeps a snapshot linear in the size of the table.
const maxBlockers = 64

// A Row is one claim of a hold or a waiter.
type Row struct {
	Token Token
	Claim
	Owner Owner
	Held  bool
	// Since is when the hold was granted, or the wait began.
	Since time.Time
	// BlockedBy is the holds in this claim's way, then the nearest waiters:
	// at most 64 in all.
	BlockedBy []Token
	// Pins is what a waiter pins.
	Pins []Pin
}

// snapshotBatch is how many waiters a snapshot describes before it lets other
// calls in.
const snapshotBatch = 32

// A Snapshot is the whole table at one instant. If there are more than 32 waiters,
// their blockers and cycles are as they were a moment later.
type Snapshot struct {
	// Rows has the holds, and then the waiters in the order of their turns.
	Rows []Row
	// Cycles has each standing deadlock once.
	Cycles []Cycle
}

// A copied enqueue is its state at the instant of a snapshot. The slices are
// shared, since an enqueue replaces its own. Only Extend changes them in place.
type copied struct {
	*Enqueue
	state  state
	since  time.Time
	depth  int
	claims []Claim
	pins   []Pin
	// blockers has a list for each claim of a waiter.
	blockers [][]Token
}

func (e *Enqueue) copy() copied {
	c := copied{Enqueue: e, state: e.state, since: e.since, depth: len(e.inside), claims: e.claims, pins: e.pins}
	if e.index != nil {
		c.claims = slices.Clone(e.claims)
	}
	return c
}

// Snapshot copies the table. It holds up other calls only to note each enqueue's
// state, and does the rest of its work in short steps.
func (m *Manager) Snapshot() Snapshot {
	m.mu.Lock()
	size := len(m.enqueues)
	m.mu.Unlock()
	all, waiters := make([]copied, 0, size+snapshotBatch), []int(nil)
	var s Snapshot
	inCycle := map[Token]bool{}

	m.mu.Lock()
	for _, e := range m.enqueues {
		if e.state == waiting {
			waiters = append(waiters, len(all))
		}
		all = append(all, e.copy())
	}
	for n, i := range m.inTurn(all, waiters) {
		if n > 0 && n%snapshotBatch == 0 {
			m.mu.Unlock()
			runtime.Gosched()
			m.mu.Lock()
		}
		e := all[i].Enqueue
		all[i].blockers = e.blockersByClaim()
		if inCycle[e.token] {
			continue
		}
		if cycle := e.deadlock(); cycle != nil {
			s.Cycles = append(s.Cycles, *cycle)
			for _, t := range cycle.Tokens {
				inCycle[t] = true
			}
		}
	}
	m.mu.Unlock()

	slices.SortFunc(all, byTurn)
	s.Rows = slices.Grow(s.Rows, len(all))
	for _, c := range all {
		s.Rows = c.appendRows(s.Rows)
	}
	return s
}

// inTurn sorts the indexes of waiters. The caller has m.mu, which is released
// meanwhile if they are many.
func (m *Manager) inTurn(all []copied, waiters []int) []int {
	if len(waiters) > snapshotBatch {
		m.mu.Unlock()
		defer m.mu.Lock()
	}
	slices.SortFunc(waiters, func(a, b int) int { return byTurn(all[a], all[b]) })
	return waiters
}

func byTurn(a, b copied) int {
	if a.state == waiting && b.state == waiting {
		return cmp.Or(b.depth-a.depth, byArrival(a.Enqueue, b.Enqueue))
	}
	return cmp.Or(int(b.state)-int(a.state), byArrival(a.Enqueue, b.Enqueue))
}

// Rows returns the enqueue's own part of a snapshot. It is empty once released.
func (e *Enqueue) Rows() []Row {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if e.state == released {
		return nil
	}
	c := e.copy()
	c.blockers = e.blockersByClaim()
	return c.appendRows(nil)
}

func (c copied) appendRows(rows []Row) []Row {
	pins := slices.Clone(c.pins)
	for i, claim := range c.claims {
		row := Row{Token: c.token, Claim: claim, Owner: c.owner, Held: c.state == held, Since: c.since, Pins: pins}
		if i < len(c.blockers) {
			row.BlockedBy = c.blockers[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// blockersByClaim returns nil unless e waits.
func (e *Enqueue) blockersByClaim() (blockers [][]Token) {
	if e.state != waiting {
		return nil
	}
	at := make(map[spot]*entry, len(e.entries))
	for _, en := range e.entries {
		at[spot{en.queue.key, en.access}] = en
	}
	for _, c := range e.claims {
		blockers = append(blockers, e.blockersOf(c, at))
	}
	return blockers
}

func (e *Enqueue) blockersOf(c Claim, at map[spot]*entry) (tokens []Token) {
	found := make([]*Enqueue, 0, maxBlockers)
	for s := range c.spots(e.owner.PID) {
		for b := range at[s].blockers() {
			if len(found) == maxBlockers {
				break
			}
			if !slices.Contains(found, b) {
				found = append(found, b)
			}
		}
	}
	tokens = slices.Grow(tokens, len(found))
	for _, wanted := range []state{held, waiting} {
		for _, b := range found {
			if b.state == wanted {
				tokens = append(tokens, b.token)
			}
		}
	}
	return tokens
}
