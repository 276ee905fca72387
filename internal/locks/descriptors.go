package locks

import (
	"cmp"
	"slices"

	"dsfs/internal/proc"
)

// An ownedHold is one whose descriptor the party has.
type ownedHold struct {
	hold *Hold
	// inherited is set if the party's program did not open it.
	inherited bool
	// firm is false if the descriptor could be that of a like hold instead.
	firm bool
}

// ownedHolds matches the party's descriptors and mappings to holds.
func (a *analysis) ownedHolds(sequential bool) []ownedHold {
	if len(a.lineage) == 0 {
		return nil
	}
	r, dev := a.h.request, a.s.mount.Device()
	// A thread among others can be inside only what its process inherited, so
	// one with thousands of descriptors need not have them all read.
	limit := 0
	if !sequential && r.Kind != FileCall {
		limit = inheritable
		if a.onlyOwnOverlap() {
			limit = 3
		}
	}
	// A job's thread may have gone on to other things, or ended.
	from := r.Party.TID
	if r.Kind.isJob() {
		from = r.Party.Process().PID
	}
	opens := map[openFile][]proc.Open{}
	for _, o := range proc.Opens(from, dev, limit, a.s.isOpen) {
		file := openFile{o.Inode, o.Access}
		opens[file] = append(opens[file], o)
	}

	a.s.mu.Lock()
	var owned []ownedHold
	for file, descriptors := range opens {
		owned = append(owned, a.attribute(file, descriptors)...)
	}
	var unmatched []*Hold
	if limit == 0 {
		for other := range a.overlapping {
			if other.file.inode != 0 && other.request.Party.Process() == a.lineage[0] &&
				!slices.ContainsFunc(owned, func(o ownedHold) bool { return o.hold == other }) {
				unmatched = append(unmatched, other)
			}
		}
	}
	a.s.mu.Unlock()

	// A mapping keeps a file open after its descriptor has closed.
	if len(unmatched) > 0 {
		mapped := proc.Mapped(from, dev)
		for _, other := range unmatched {
			if mapped[other.file.inode] {
				owned = append(owned, ownedHold{hold: other, firm: true})
			}
		}
	}
	return a.withEnclosing(owned, from, opens)
}

// isOpen reports whether any hold is that of an open of the inode.
func (s *Service) isOpen(inode uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byInode[inode]) > 0
}

// onlyOwnOverlap reports whether the party's program itself opened every hold
// in the request's way.
func (a *analysis) onlyOwnOverlap() bool {
	for other := range a.overlapping {
		if !other.request.Kind.isJob() && !a.h.request.Party.sameProgram(other.request.Party) {
			return false
		}
	}
	return true
}

// attribute picks the holds that some like descriptors belong to. /proc does
// not say which, so it goes by who opened each. It picks no more holds than
// there are descriptors, so a wrong pick leaves the party waiting for its own
// hold until the next review, and never lets it past another's.
// The caller has s.mu.
func (a *analysis) attribute(file openFile, descriptors []proc.Open) []ownedHold {
	kinship := func(h *Hold) int {
		if i := slices.Index(a.lineage, h.request.Party.Process()); i >= 0 {
			return i
		}
		return len(a.lineage)
	}
	var like []*Hold
	kin := 0
	for h := range a.s.byInode[file.inode] {
		if h.file == file && !h.closed {
			like = append(like, h)
			if kinship(h) < len(a.lineage) {
				kin++
			}
		}
	}
	slices.SortFunc(like, func(x, y *Hold) int { return cmp.Or(kinship(x)-kinship(y), cmp.Compare(x.seq, y.seq)) })
	firm := len(like) <= len(descriptors) || kin == len(descriptors)
	const stderr = 2
	// A standard descriptor counts as inherited even if the program opened it,
	// but only if no other program's hold could account for it.
	foreign := func(h *Hold) bool { return !a.h.request.Party.sameProgram(h.request.Party) }
	standard := !slices.ContainsFunc(like, func(h *Hold) bool { return foreign(h) && (kinship(h) < len(a.lineage) || exclusive(h.request.Claims)) })
	var owned []ownedHold
	for i, h := range like[:min(len(like), len(descriptors))] {
		owned = append(owned, ownedHold{hold: h, firm: firm, inherited: foreign(h) || standard && descriptors[i].FD <= stderr})
	}
	return owned
}
