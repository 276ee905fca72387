package waitgraph

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// maxSuspects is how many of a process's holds a waiter is suspected of pinning.
const maxSuspects = 32

// An Analysis says how a request relates to the existing holds. Its cost does
// not grow with the number of other parties' holds or waiters.
type Analysis struct {
	enq.Relations
	// Lineage is the requesting process and its ancestors, nearest first.
	Lineage []proc.ID
	// Jobs has those that the process is a member of, innermost first.
	Jobs []*Request
	// Unsure is set if a later analysis could come out differently.
	Unsure bool
	// Rewrites is set if the request completes a rewrite, whose read has been kept for it.
	Rewrites bool
	// Private has the holds in the way whose files the process, or an ancestor,
	// made as mkstemp does.
	Private []*Request
	// Reopened has the holds in the way that this very thread opened.
	Reopened []*Request

	g *Graph
	r *Request
}

// Analyze takes account of jobs, which needs only the lineage.
func (g *Graph) Analyze(r *Request) *Analysis {
	a := &Analysis{g: g, r: r, Lineage: g.lineage(r.Thread.Process)}
	g.mu.Lock()
	defer g.mu.Unlock()
	a.Jobs = g.jobs.Around(a.Lineage)
	for _, job := range a.Jobs {
		a.pin(job, true)
		a.Unsure = a.Unsure || job.state.Grows
		if overlap(job, r) || g.hasGrownOver(job, r) {
			a.Inside = append(append(a.Inside, job.Token), job.state.Inside...)
		}
	}
	if p := r.Parent; p != nil {
		a.pin(p, true)
		a.Inside = append(append(a.Inside, p.Token), p.state.Inside...)
	}
	return a
}

// lineage is empty if the process is not known, or its pid has been reused.
func (g *Graph) lineage(process proc.ID) []proc.ID {
	if process.PID == 0 {
		return nil
	}
	if lineage := g.processes.Lineage(process.PID); len(lineage) > 0 && lineage[0] == process {
		return lineage
	}
	return nil
}

func (a *Analysis) pin(h *Request, certain bool) {
	a.Pins = append(a.Pins, enq.Pin{Hold: h.Token, Certain: certain})
}

// AddOpens takes account of open files. Once patient is false, a request that is
// only queued is suspected of pinning the holds of its process's other threads too.
func (a *Analysis) AddOpens(patient bool) {
	g, r := a.g, a.r
	sequential := r.Kind == Job || r.Thread.Threads == 1
	owned := a.ownedHolds(sequential)
	e := g.table.Find(r.Token)
	onlyQueued := e != nil && e.OnlyQueued()
	var beneath []*enq.Enqueue
	if r.Kind == DirectoryCall {
		// An open that is ahead of it in the queue may be granted later.
		beneath, a.Unsure = g.table.Holders(0, Resources(r.Asked)...), true
	}

	g.lockIndexed()
	defer g.mu.Unlock()
	for _, o := range owned {
		a.pin(o.hold, sequential && o.firm)
		if !overlap(o.hold, r) {
			continue
		}
		if sequential || o.inherited || r.Kind == FileCall {
			a.Inside = append(a.Inside, o.hold.Token)
		}
		a.Unsure = a.Unsure || !o.firm
	}
	for _, e := range beneath {
		// Only a file that is open already follows its directory. Another hold
		// would be left on a name to which a second hold could be moved.
		if other := g.byToken[e.Token()]; other != nil && other.state.File.Inode != 0 {
			a.Inside = append(a.Inside, other.Token)
		}
	}
	if len(a.Lineage) == 0 {
		return
	}
	for other := range g.holdsOn(r, key{process: r.Thread.Process}, maxSuspects) {
		if other.state.Kept {
			a.Inside = append(a.Inside, other.Token)
			a.pin(other, true)
			a.Rewrites = true
		}
	}
	a.suspect(key{process: r.Thread.Process, tid: r.Thread.TID})
	for _, id := range a.Lineage[1:] {
		a.suspect(key{process: id})
	}
	if siblings := (key{process: r.Thread.Process}); onlyQueued && !sequential && g.count(siblings) > 0 {
		// The delay keeps the overlapping reads of a busy server from starving a writer.
		a.Unsure = a.Unsure || patient
		if !patient {
			a.suspect(siblings)
		}
	}
	a.findOwnHolds()
}

// suspect pins, as a guess, the oldest opens that match a key, and the oldest of
// those that are on what the request asks for. The caller has used lockIndexed.
func (a *Analysis) suspect(k key) {
	oldest := slices.Collect(a.g.holds(k, maxSuspects))
	for _, h := range oldest {
		a.pin(h, false)
	}
	for h := range a.g.holdsOn(a.r, k, maxSuspects) {
		if !slices.Contains(oldest, h) {
			a.pin(h, false)
		}
	}
}

// findOwnHolds fills in Private and Reopened.
func (a *Analysis) findOwnHolds() {
	r := a.r
	if r.Named || r.Parent != nil || r.Kind.IsJob() {
		return
	}
	add := func(to *[]*Request, h *Request) {
		conflicts := Exclusive(r.Asked) || Exclusive(h.state.Claims)
		if conflicts && h.state.isOpen() && !h.Named && !slices.Contains(a.Inside, h.Token) && !slices.Contains(*to, h) {
			*to = append(*to, h)
		}
	}
	for _, id := range a.Lineage {
		// No hold on a file is older than its creator's.
		for h := range a.g.holdsOn(r, key{process: id}, 1) {
			if h.state.Private {
				add(&a.Private, h)
			}
		}
	}
	for h := range a.g.holdsOn(r, key{process: r.Thread.Process, tid: r.Thread.TID}, maxSuspects) {
		if h.Thread.SameProgram(r.Thread) && !slices.Contains(a.Private, h) {
			add(&a.Reopened, h)
		}
	}
}
