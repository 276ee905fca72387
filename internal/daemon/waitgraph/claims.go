package waitgraph

import (
	"cmp"
	"path"
	"slices"

	"dsfs/enq"
)

func byArrival(a, b *Request) int { return cmp.Compare(a.Seq, b.Seq) }

// overlap reports whether a hold covers anything that a request asks for. The
// caller has the graph's mutex.
func overlap(hold, r *Request) bool {
	if len(r.Asked) == 1 && r.Asked[0].Scope == enq.Step && hold.Thread.Process.PID != r.Thread.Process.PID {
		return false
	}
	return hold != r && Overlap(hold.state.Claims, r.Asked)
}

// hasGrownOver is overlap for what an atomic job has retained.
func (g *Graph) hasGrownOver(job, r *Request) bool {
	if !job.state.Grows {
		return false
	}
	e := g.table.Find(job.Token)
	return e != nil && e.Overlaps(r.Asked)
}

// Overlap reports whether two sets of claims have a resource in common, counting
// what lies beneath a directory.
func Overlap(some, others []enq.Claim) bool {
	const few = 4
	if min(len(some), len(others)) > few {
		return anyCovered(some, others) || anyCovered(others, some)
	}
	return slices.ContainsFunc(some, func(a enq.Claim) bool {
		return slices.ContainsFunc(others, func(b enq.Claim) bool { return a.Covers(b.Resource) || b.Covers(a.Resource) })
	})
}

// anyCovered takes linear time, for jobs with thousands of datasets.
func anyCovered(claims, by []enq.Claim) bool {
	covering := make(map[enq.Resource]bool, len(by))
	for _, c := range by {
		covering[c.Resource] = true
	}
	return slices.ContainsFunc(claims, func(c enq.Claim) bool {
		for !covering[c.Resource] && c.QName == enq.DatasetQName && c.RName != "." {
			c.RName = path.Dir(c.RName)
		}
		return covering[c.Resource]
	})
}

// Exclusive reports whether any of the claims is.
func Exclusive(claims []enq.Claim) bool {
	return slices.ContainsFunc(claims, func(c enq.Claim) bool { return c.Mode == enq.Exclusive })
}

// Resources returns what the claims are on.
func Resources(claims []enq.Claim) []enq.Resource {
	resources := make([]enq.Resource, len(claims))
	for i, c := range claims {
		resources[i] = c.Resource
	}
	return resources
}

// Blockers returns the nearest holds and waiters in a waiter's way.
func (g *Graph) Blockers(waiter enq.Token) (holds, waiters []*enq.Enqueue) {
	e := g.table.Find(waiter)
	if e == nil {
		return nil, nil
	}
	seen := map[enq.Token]bool{}
	for _, row := range e.Rows() {
		for _, token := range row.BlockedBy {
			switch blocker := g.table.Find(token); {
			case blocker == nil || seen[token]:
			case blocker.Held():
				holds = append(holds, blocker)
			default:
				waiters = append(waiters, blocker)
			}
			seen[token] = true
		}
	}
	return holds, waiters
}

// Obstacles returns the holds that block a waiter. If it is only queued behind
// other waiters, they are the holds that block those.
func (g *Graph) Obstacles(waiter enq.Token) (tokens []enq.Token) {
	const maxHops = 4
	for range maxHops {
		holds, waiters := g.Blockers(waiter)
		for _, h := range holds {
			tokens = append(tokens, h.Token())
		}
		if len(holds) > 0 || len(waiters) == 0 {
			break
		}
		waiter = waiters[0].Token()
	}
	return tokens
}

// Spared returns the holds that a call need not wait for, since it leaves the content
// of their files alone. Jobs are not among them: they hold names.
func (g *Graph) Spared(r *Request) (holds []enq.Token) {
	g.lockIndexed()
	defer g.mu.Unlock()
	for h := range g.holdsOn(r, key{}, all) {
		reads := h.state.isOpen() && !h.Named && !Exclusive(h.state.Claims)
		if reads && (h.state.Runs && r.Effect == MovesName || r.Effect == AddsName) {
			holds = append(holds, h.Token)
		}
	}
	return holds
}
