package locks

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/proc"
)

// overtaking is a hold that does not exist. Being inside it passes the queue,
// but no real hold.
const overtaking enq.Token = "overtaking"

const (
	// maxSuspects is how many of a process's holds a waiter is suspected of
	// pinning, and maxLooks how many are looked at to find them.
	maxSuspects, maxLooks = 32, 1024
	// inheritable is how many descriptors are searched for an inherited one.
	inheritable = 256
)

// An analysis works out how a waiting request relates to the existing holds.
type analysis struct {
	enq.Relations
	s *Service
	h *Hold
	// lineage is the party's process and its ancestors, nearest first.
	lineage []proc.ID
	// jobs has those that the party is a member of, innermost first.
	jobs []*Hold
	// overlapping has the local holds on what the request claims.
	overlapping map[*Hold]bool
	// patient is cleared once a second read has waited long enough.
	patient bool
	// unsure is set if a later analysis could come out differently.
	unsure bool
}

// newAnalysis takes account of jobs. That needs only the party's lineage.
func (s *Service) newAnalysis(h *Hold) *analysis {
	party := h.request.Party
	a := &analysis{s: s, h: h, patient: true, overlapping: map[*Hold]bool{}}
	if party.Process().PID != 0 {
		a.lineage = proc.Lineage(party.Process().PID)
	}
	if len(a.lineage) > 0 && a.lineage[0] != party.Process() {
		a.lineage = nil // the pid has been reused
	}
	holders := s.table.Manager().Holders(party.Process().PID, resources(h.request.Claims)...)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range holders {
		if other := s.holds[e.Token()]; other != nil && other != h {
			a.overlapping[other] = true
		}
	}
	a.jobs = s.jobsOf(a.lineage)
	for _, job := range a.jobs {
		a.pin(job, true)
		if a.overlapping[job] {
			a.Inside = append(append(a.Inside, job.token), job.inside...)
		}
	}
	if p := h.parent; p != nil {
		a.pin(p, true)
		a.Inside = append(append(a.Inside, p.token), p.inside...)
	}
	// That a hold once passed the queue gives those inside it no right to.
	a.Inside = slices.DeleteFunc(a.Inside, func(t enq.Token) bool { return t == overtaking })
	return a
}

// jobsOf returns the jobs anchored in a lineage. The caller has s.mu.
func (s *Service) jobsOf(lineage []proc.ID) []*Hold {
	var jobs []*Hold
	for _, id := range lineage {
		for job := range s.byAnchor[id] {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

func (a *analysis) pin(h *Hold, certain bool) {
	a.Pins = append(a.Pins, enq.Pin{Hold: h.token, Certain: certain})
}

// examine takes account of open files.
func (a *analysis) examine() {
	r := a.h.request
	sequential := r.Kind == Job || r.Party.thread.Threads == 1
	owned := a.ownedHolds(sequential)
	directories := a.waitingDirectories()

	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	for _, o := range owned {
		a.pin(o.hold, sequential && o.firm)
		if a.overlapping[o.hold] && (sequential || o.inherited || r.Kind == FileCall) {
			a.Inside = append(a.Inside, o.hold.token)
		}
		a.unsure = a.unsure || a.overlapping[o.hold] && !o.firm
	}
	for other := range a.overlapping {
		// Only a file that is open already follows its directory. Another hold
		// would be left on a name to which a second hold could be moved.
		follows := r.Kind == DirectoryCall && other.file.inode != 0
		a.unsure = a.unsure || r.Kind == DirectoryCall && other.request.Kind == Open && !follows
		if follows || other.closed && other.request.Party.Process() == r.Party.Process() {
			a.Inside = append(a.Inside, other.token)
		}
	}
	suspects := a.suspects()
	for _, other := range suspects {
		a.pin(other, false)
	}
	if a.secondRead() || a.holdsUp(directories, owned, suspects) {
		a.Inside = append(a.Inside, overtaking)
	}
}

// suspects returns the holds that the party's thread or its ancestors opened.
func (a *analysis) suspects() []*Hold {
	var found []*Hold
	for generation, id := range a.lineage {
		looks, before := 0, len(found)
		for other := range a.s.byOpener[id] {
			if generation > 0 || other.request.Party.TID == a.h.request.Party.TID {
				found = append(found, other)
			}
			if looks++; looks == maxLooks || len(found)-before == maxSuspects {
				break
			}
		}
	}
	return found
}

// secondRead reports whether the request is a read that should pass the queue
// because its process already reads the dataset.
func (a *analysis) secondRead() bool {
	r := a.h.request
	if exclusive(r.Claims) || len(a.lineage) == 0 {
		return false
	}
	for other := range a.overlapping {
		if opener := other.request.Party; opener.Process() == r.Party.Process() && other.request.Kind == Open && !exclusive(other.request.Claims) {
			if opener.TID == r.Party.TID || !a.patient {
				return true
			}
			a.unsure = true
		}
	}
	return false
}

// waitingDirectories returns the claims, on directories above the request's
// datasets, of the waiters that block it.
func (a *analysis) waitingDirectories() []enq.Claim {
	var claims []enq.Claim
	for _, token := range a.h.blockers() {
		e := a.s.table.Manager().Find(token)
		if e == nil || e.Held() {
			continue
		}
		for _, c := range e.Claims() {
			if slices.ContainsFunc(a.h.request.Claims, func(own enq.Claim) bool { return c.RName != own.RName && c.Covers(own.Resource) }) {
				claims = append(claims, c)
			}
		}
	}
	return claims
}

// holdsUp reports whether one of those waiters waits for something that the
// party has. If so the party must pass it, or 'cp d/a d/b' would deadlock
// whenever a job asked for d in mid-copy.
func (a *analysis) holdsUp(directories []enq.Claim, owned []ownedHold, suspects []*Hold) bool {
	if len(directories) == 0 || len(a.lineage) == 0 {
		return false
	}
	holds := slices.Concat(a.jobs, suspects)
	for _, o := range owned {
		holds = append(holds, o.hold)
	}
	for other := range a.s.byOpener[a.lineage[0]] {
		holds = append(holds, other)
	}
	for _, other := range holds {
		for _, c := range other.entry.Claims() {
			if slices.ContainsFunc(directories, func(dir enq.Claim) bool {
				return dir.Covers(c.Resource) && max(dir.Mode, c.Mode) == enq.Exclusive
			}) {
				return true
			}
		}
	}
	return false
}
