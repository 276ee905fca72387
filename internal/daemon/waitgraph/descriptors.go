package waitgraph

import (
	"slices"

	"dsfs/internal/common/proc"
)

// Inheritable is how many of a process's descriptors are searched for an
// inherited one.
const Inheritable = 256

// standardDescriptors counts standard input, output and error.
const standardDescriptors = 3

// An ownedHold is one whose descriptor the requester has.
type ownedHold struct {
	hold *Request
	// inherited is set if the requester's program did not open it.
	inherited bool
	// firm is false if the descriptor could belong to another open of the file.
	firm bool
}

// ownedHolds matches the requester's descriptors and mappings to holds.
func (a *Analysis) ownedHolds(sequential bool) []ownedHold {
	if len(a.Lineage) == 0 {
		return nil
	}
	g, r := a.g, a.r
	// A thread among others can be inside only what its process inherited, so
	// one with thousands of descriptors need not have them all read.
	limit := 0
	if !sequential && r.Kind != FileCall {
		limit = Inheritable
		if a.onlyOwnOpens() {
			limit = standardDescriptors
		}
	}
	// A job's thread may have gone on to other things, or ended.
	from := r.Thread.TID
	if r.Kind.IsJob() {
		from = r.Thread.Process.PID
	}
	opens := g.opensByFile(from, limit)

	g.lockIndexed()
	var owned []ownedHold
	for file, descriptors := range opens {
		owned = append(owned, a.attribute(file, descriptors)...)
	}
	known := map[*Request]bool{}
	for _, o := range owned {
		known[o.hold] = true
	}
	unmatched := map[*Request]uint64{}
	if limit == 0 {
		for other := range g.holds(key{process: a.Lineage[0]}, all) {
			if other.state.isOpen() && !known[other] && overlap(other, r) {
				unmatched[other] = other.state.File.Inode
			}
		}
	}
	g.mu.Unlock()

	// Another thread may have closed a descriptor, and its hold have gone, since the
	// reading. Another program's hold would then have been picked in its place.
	if !sequential && slices.ContainsFunc(owned, func(o ownedHold) bool { return o.hold.Thread.Process != r.Thread.Process }) {
		now := g.opensByFile(from, limit)
		owned = slices.DeleteFunc(owned, func(o ownedHold) bool {
			file := g.State(o.hold).File
			stale := o.hold.Thread.Process != r.Thread.Process && len(now[file]) < len(opens[file])
			a.Unsure, known[o.hold] = a.Unsure || stale, !stale
			return stale
		})
	}

	// A mapping keeps a file open after its descriptor has closed.
	if len(unmatched) > 0 {
		mapped := g.processes.Mapped(from)
		for other, inode := range unmatched {
			if mapped[inode] {
				owned, known[other] = append(owned, ownedHold{hold: other, firm: true}), true
			}
		}
	}
	// In a fixed order, so that a sysplex can tell when nothing has changed.
	slices.SortFunc(owned, func(x, y ownedHold) int { return byArrival(x.hold, y.hold) })
	return a.withEnclosing(owned, known, from, opens)
}

func (g *Graph) opensByFile(tid, limit int) map[proc.File][]proc.Open {
	opens := map[proc.File][]proc.Open{}
	for _, o := range g.processes.Opens(tid, limit, g.IsOpen) {
		opens[o.File] = append(opens[o.File], o)
	}
	return opens
}

// onlyOwnOpens reports whether the requester's program made every open of the
// datasets that it asks for.
func (a *Analysis) onlyOwnOpens() bool {
	g, r := a.g, a.r
	g.lockIndexed()
	defer g.mu.Unlock()
	for _, c := range r.Asked {
		if g.count(key{resource: c.Resource}) != g.count(key{process: r.Thread.Process, resource: c.Resource}) {
			return false
		}
	}
	// If any was opened before an exec, the oldest was.
	for oldest := range g.holdsOn(r, key{process: r.Thread.Process}, 1) {
		if !oldest.Thread.SameProgram(r.Thread) {
			return false
		}
	}
	return r.Kind == Open
}

// attribute picks the holds that some descriptors of one file belong to. /proc
// does not say which, so it goes by who opened each: the nearest relatives first.
// It picks no more holds than there are descriptors, so a wrong pick leaves the
// requester waiting for its own hold until the next review, and never lets it
// past another's. The caller has used lockIndexed.
func (a *Analysis) attribute(file proc.File, descriptors []proc.Open) []ownedHold {
	g, r := a.g, a.r
	foreign := func(h *Request) bool { return !h.Thread.SameProgram(r.Thread) }
	var picked []*Request
	// A standard descriptor counts as inherited even if the program opened it,
	// but only if no other program's hold could account for it.
	kin, standard := 0, true
	for _, id := range a.Lineage {
		k := key{process: id, file: file}
		kin += g.count(k)
		picked = slices.AppendSeq(picked, g.holds(k, len(descriptors)-len(picked)))
		for oldest := range g.holds(k, 1) {
			standard = standard && !foreign(oldest)
		}
	}
	total := g.count(key{file: file})
	if total > kin {
		for h := range g.holds(key{file: file}, len(descriptors)+maxSuspects) {
			if slices.Contains(a.Lineage, h.Thread.Process) {
				continue
			}
			standard = standard && !Exclusive(h.Asked)
			if len(picked) < len(descriptors) {
				picked = append(picked, h)
			}
		}
	}
	firm := total <= len(descriptors) || kin == len(descriptors)
	owned := make([]ownedHold, len(picked))
	for i, h := range picked {
		owned[i] = ownedHold{hold: h, firm: firm, inherited: foreign(h) || standard && descriptors[i].FD < standardDescriptors}
	}
	return owned
}

// withEnclosing adds the opens that the owned holds are inside. A script that
// does 'exec >>log' loses the descriptor that its caller gave it, but is no less
// inside the caller's hold.
func (a *Analysis) withEnclosing(owned []ownedHold, known map[*Request]bool, tid int, opens map[proc.File][]proc.Open) []ownedHold {
	var found []ownedHold
next:
	for _, o := range owned {
		file := a.g.State(o.hold).File
		for _, outer := range a.enclosing(o.hold) {
			if known[outer] {
				continue
			}
			found = append(found, ownedHold{hold: outer, inherited: !outer.Thread.SameProgram(a.r.Thread)})
			// If the descriptor could be the outer hold's, the inner may be another's.
			if a.g.State(outer).File == file && !a.keptApart(outer.Thread.Process, file, tid, opens[file]) {
				continue next
			}
		}
		found = append(found, o)
	}
	return found
}

// enclosing returns the opens in the request's way that h is inside, outermost first.
func (a *Analysis) enclosing(h *Request) (outer []*Request) {
	a.g.mu.Lock()
	defer a.g.mu.Unlock()
	for _, token := range h.state.Inside {
		if other := a.g.byToken[token]; other != nil && other.state.isOpen() && overlap(other, a.r) {
			outer = append(outer, other)
		}
	}
	slices.SortFunc(outer, byArrival)
	return outer
}

// keptApart reports whether an opener still has its file open, and shares no
// such open with a thread's descriptors.
func (a *Analysis) keptApart(opener proc.ID, file proc.File, tid int, descriptors []proc.Open) bool {
	processes := a.g.processes
	kept := a.g.descriptors(opener.PID, file)
	return len(kept) > 0 && processes.Alive(opener) && !slices.ContainsFunc(kept, func(theirs proc.Open) bool {
		return slices.ContainsFunc(descriptors, func(own proc.Open) bool { return processes.SameOpen(tid, own, opener.PID, theirs) })
	})
}
