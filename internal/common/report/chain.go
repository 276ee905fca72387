package report

import (
	"slices"
	"time"

	"dsfs/internal/common/ctl"
)

// A graph indexes one snapshot of the contention table by token.
type graph struct {
	entries []ctl.Contention
	// rows has a row for each contended resource of a request.
	rows   map[string][]ctl.Lock
	cycles map[string]*ctl.Cycle
}

func newGraph(entries []ctl.Contention) graph {
	g := graph{entries, map[string][]ctl.Lock{}, map[string]*ctl.Cycle{}}
	for _, entry := range entries {
		for _, holder := range entry.Holders {
			g.rows[holder.Token] = append(g.rows[holder.Token], holder)
		}
		for _, waiter := range entry.Waiters {
			g.rows[waiter.Token] = append(g.rows[waiter.Token], waiter.Lock)
		}
		for _, cycle := range entry.Cycles {
			for _, token := range cycle.Tokens {
				g.cycles[token] = &cycle
			}
		}
	}
	return g
}

// waits follows each chosen request once, longest wait first.
func (g graph) waits(chosen Filter, here site, now time.Time) []Wait {
	waits, seen := []Wait{}, map[string]bool{}
	for _, entry := range g.entries {
		for _, waiter := range entry.Waiters {
			if !seen[waiter.Token] && chosen(waiter.Lock) {
				seen[waiter.Token] = true
				wait := g.follow(waiter)
				wait.Remedies = here.remedies(wait, now)
				waits = append(waits, wait)
			}
		}
	}
	slices.SortStableFunc(waits, func(a, b Wait) int { return a.Waiter.Since.Compare(b.Waiter.Since) })
	return waits
}

// follow turns a waiter's chain of tokens into rows.
func (g graph) follow(waiter ctl.Waiter) Wait {
	var tokens []string
	seen := map[string]bool{}
	for _, token := range slices.Concat([]string{waiter.Token}, waiter.Chain, []string{waiter.RootBlocker}) {
		if !seen[token] && len(g.rows[token]) > 0 {
			seen[token], tokens = true, append(tokens, token)
		}
	}
	wait := Wait{WaitedSeconds: waiter.WaitedSeconds}
	var path []ctl.Lock
	for i, token := range tokens {
		// Of a request for several resources, take the row that links its
		// neighbours: for a waiter the one that is blocked, and for a hold
		// the one that is in the way.
		rows := g.rows[token]
		link := slices.IndexFunc(rows, func(row ctl.Lock) bool {
			if isWaiting(row) {
				return i+1 < len(tokens) && slices.Contains(row.BlockedBy, tokens[i+1])
			}
			return row.Name() == path[i-1].Name() || row.Touches(path[i-1].Name())
		})
		path = append(path, rows[max(link, 0)])
		if wait.Cycle == nil {
			wait.Cycle = g.cycles[token]
		}
	}
	wait.Waiter, wait.Chain = path[0], path[1:]
	if last := &path[len(path)-1]; last.Token == waiter.RootBlocker {
		wait.RootBlocker = last
	}
	return wait
}
