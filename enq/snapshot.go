package enq

import (
	"cmp"
	"maps"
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

// A Snapshot is the whole table at one instant.
type Snapshot struct {
	// Rows has the holds, and then the waiters in the order of their turns.
	Rows []Row
	// Cycles has each standing deadlock once.
	Cycles []Cycle
}

// Snapshot copies the table.
func (m *Manager) Snapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := slices.SortedFunc(maps.Values(m.enqueues), func(a, b *Enqueue) int {
		if a.state == waiting && b.state == waiting {
			return cmp.Or(len(b.inside)-len(a.inside), byArrival(a, b))
		}
		return cmp.Or(int(b.state)-int(a.state), byArrival(a, b))
	})
	var s Snapshot
	inCycle := map[Token]bool{}
	for _, e := range all {
		s.Rows = e.appendRows(s.Rows)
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
	return s
}

// Rows returns the enqueue's own part of a snapshot. It is empty once released.
func (e *Enqueue) Rows() []Row {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if e.state == released {
		return nil
	}
	return e.appendRows(nil)
}

func (e *Enqueue) appendRows(rows []Row) []Row {
	var at map[spot]*entry
	if e.state == waiting {
		at = make(map[spot]*entry, len(e.entries))
		for _, en := range e.entries {
			at[spot{en.queue.key, en.access}] = en
		}
	}
	pins := slices.Clone(e.pins)
	for _, c := range e.claims {
		row := Row{Token: e.token, Claim: c, Owner: e.owner, Held: e.state == held, Since: e.since, Pins: pins}
		if !row.Held {
			row.BlockedBy = e.blockersOf(c, at)
		}
		rows = append(rows, row)
	}
	return rows
}

func (e *Enqueue) blockersOf(c Claim, at map[spot]*entry) []Token {
	var holds, waiters []Token
	for s := range c.spots(e.owner.PID) {
		for b := range at[s].blockers() {
			if len(holds)+len(waiters) == maxBlockers {
				break
			}
			if b.state == held && !slices.Contains(holds, b.token) {
				holds = append(holds, b.token)
			} else if b.state == waiting && !slices.Contains(waiters, b.token) {
				waiters = append(waiters, b.token)
			}
		}
	}
	return append(holds, waiters...)
}
