package waitgraph

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

// Overtaking is a hold that does not exist. Being inside it passes the queue,
// but no real hold.
const Overtaking enq.Token = "overtaking"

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
	// One of these holds may have skipped the queue, but requests inside it must not.
	a.Inside = slices.DeleteFunc(a.Inside, func(t enq.Token) bool { return t == Overtaking })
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

// AddOpens takes account of open files. While patient is set, a second read by
// another thread of a process keeps its place in the queue.
func (a *Analysis) AddOpens(patient bool) {
	g, r := a.g, a.r
	sequential := r.Kind == Job || r.Thread.Threads == 1
	owned := a.ownedHolds(sequential)
	directories := a.waitingDirectories()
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
		}
	}
	suspects := a.suspects()
	for _, other := range suspects {
		a.pin(other, false)
	}
	if a.secondRead(patient) || a.holdsUp(directories, owned, suspects) {
		a.Inside = append(a.Inside, Overtaking)
	}
	a.findOwnHolds()
}

// suspects returns the holds that the request's thread or its ancestors opened.
func (a *Analysis) suspects() []*Request {
	found := slices.Collect(a.g.holds(key{process: a.Lineage[0], tid: a.r.Thread.TID}, maxSuspects))
	for _, id := range a.Lineage[1:] {
		found = slices.AppendSeq(found, a.g.holds(key{process: id}, maxSuspects))
	}
	return found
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

// secondRead reports whether the request is a read that should pass the queue
// because its process already reads the dataset.
func (a *Analysis) secondRead(patient bool) bool {
	r := a.r
	reads := func(k key) bool {
		for other := range a.g.holdsOn(r, k, maxSuspects) {
			if !Exclusive(other.Asked) {
				return true
			}
		}
		return false
	}
	if Exclusive(r.Asked) || !reads(key{process: r.Thread.Process}) {
		return false
	}
	passes := !patient || reads(key{process: r.Thread.Process, tid: r.Thread.TID})
	a.Unsure = a.Unsure || !passes
	return passes
}

// waitingDirectories returns the claims, on directories above the request's
// datasets, of the waiters that block it.
func (a *Analysis) waitingDirectories() []enq.Claim {
	var claims []enq.Claim
	_, waiters := a.g.Blockers(a.r.Token)
	for _, e := range waiters {
		for _, c := range e.Claims() {
			if slices.ContainsFunc(a.r.Asked, func(own enq.Claim) bool { return c.RName != own.RName && c.Covers(own.Resource) }) {
				claims = append(claims, c)
			}
		}
	}
	return claims
}

// holdsUp reports whether one of those waiters waits for something that the
// requester has. If so the requester must pass it, or 'cp d/a d/b' would
// deadlock whenever a job asked for d in mid-copy.
func (a *Analysis) holdsUp(directories []enq.Claim, owned []ownedHold, suspects []*Request) bool {
	if len(directories) == 0 {
		return false
	}
	holds := slices.AppendSeq(slices.Concat(a.Jobs, suspects), a.g.holds(key{process: a.Lineage[0]}, all))
	for _, o := range owned {
		holds = append(holds, o.hold)
	}
	for _, other := range holds {
		for _, c := range other.state.Claims {
			if slices.ContainsFunc(directories, func(dir enq.Claim) bool {
				return dir.Covers(c.Resource) && max(dir.Mode, c.Mode) == enq.Exclusive
			}) {
				return true
			}
		}
	}
	return false
}
