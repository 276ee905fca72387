package lockview

import (
	"slices"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
)

// A graph is a snapshot arranged for following waits.
type graph struct {
	rows map[enq.Token][]enq.Row
	// pinnedBy maps a hold to a waiter that certainly keeps it from being released.
	pinnedBy map[enq.Token]enq.Token
}

// Contention returns the resources that have waiters.
func (v *View) Contention() []ctl.Contention {
	snapshot := v.snapshot()
	rows := foldInodes(snapshot.Rows)
	g := graph{rows: map[enq.Token][]enq.Row{}, pinnedBy: map[enq.Token]enq.Token{}}
	for _, row := range rows {
		g.rows[row.Token] = append(g.rows[row.Token], row)
		if len(g.rows[row.Token]) > 1 {
			continue
		}
		for _, p := range row.Pins {
			if p.Certain && g.pinnedBy[p.Hold] == "" {
				g.pinnedBy[p.Hold] = row.Token
			}
		}
	}
	cycles := map[enq.Token]ctl.Cycle{}
	for _, c := range snapshot.Cycles {
		described := v.describeCycle(c, func(t enq.Token) []enq.Row { return g.rows[t] })
		for _, t := range c.Tokens {
			cycles[t] = described
		}
	}

	entries, at := []ctl.Contention{}, map[enq.Resource]int{}
	type mention struct {
		entry int
		token string
	}
	holderListed, cycleListed := map[mention]bool{}, map[mention]bool{}
	now := time.Now()
	for _, row := range rows {
		if len(row.BlockedBy) == 0 {
			continue
		}
		w := ctl.Waiter{Lock: v.lock(row), WaitedSeconds: now.Sub(row.Since).Seconds()}
		w.Chain, w.RootBlocker = g.chain(row)
		i, known := at[row.Resource]
		if !known {
			i, at[row.Resource] = len(entries), len(entries)
			entries = append(entries, ctl.Contention{Scope: w.Scope, QName: w.QName, RName: w.RName, Holders: []ctl.Lock{}, Cycles: []ctl.Cycle{}})
		}
		entry := &entries[i]
		entry.Waiters = append(entry.Waiters, w)
		for _, t := range row.BlockedBy {
			if blocker := g.rows[t]; len(blocker) > 0 && blocker[0].Held && !holderListed[mention{i, string(t)}] {
				holderListed[mention{i, string(t)}] = true
				entry.Holders = append(entry.Holders, v.lock(facing(blocker, row.Resource)))
			}
		}
		if c, ok := cycles[row.Token]; ok && !cycleListed[mention{i, c.Tokens[0]}] {
			cycleListed[mention{i, c.Tokens[0]}] = true
			entry.Cycles = append(entry.Cycles, c)
		}
	}
	return entries
}

// chain follows a waiter's first blockers to a hold whose owner is not waiting.
func (g graph) chain(row enq.Row) (tokens []string, root string) {
	const longest = 64
	tokens = []string{}
	for next := row.BlockedBy[0]; len(g.rows[next]) > 0 && len(tokens) < longest; {
		if next == row.Token || slices.Contains(tokens, string(next)) {
			break
		}
		tokens = append(tokens, string(next))
		if rows := g.rows[next]; !rows[0].Held {
			blocked := blockedRow(rows, "")
			if len(blocked.BlockedBy) == 0 {
				break
			}
			next = blocked.BlockedBy[0]
		} else if g.pinnedBy[next] == "" {
			return tokens, string(next)
		} else {
			next = g.pinnedBy[next]
		}
	}
	return tokens, ""
}

// facing returns the row of a blocker that is in the way of a resource.
func facing(rows []enq.Row, r enq.Resource) enq.Row {
	return rows[max(0, slices.IndexFunc(rows, func(row enq.Row) bool { return row.Covers(r) || r.Covers(row.Resource) }))]
}

// blockedRow returns the row of a waiter that is blocked by a token, or by any
// if that is empty.
func blockedRow(rows []enq.Row, by enq.Token) enq.Row {
	return rows[max(0, slices.IndexFunc(rows, func(row enq.Row) bool {
		return by == "" && len(row.BlockedBy) > 0 || slices.Contains(row.BlockedBy, by)
	}))]
}
