package locks

import (
	"cmp"
	"slices"

	"dsfs/internal/proc"
)

// withEnclosing adds the opens that the owned holds are inside. A script that
// does 'exec >>log' loses the descriptor that its caller gave it, but is no less
// inside the caller's hold.
func (a *analysis) withEnclosing(owned []ownedHold, tid int, opens map[openFile][]proc.Open) []ownedHold {
	known := map[*Hold]bool{}
	for _, o := range owned {
		known[o.hold] = true
	}
	var all []ownedHold
next:
	for _, o := range owned {
		for _, outer := range a.enclosing(o.hold) {
			if known[outer] {
				continue
			}
			all = append(all, ownedHold{hold: outer, inherited: !a.h.request.Party.sameProgram(outer.request.Party)})
			// If the descriptor could be the outer hold's, the inner may be another's.
			if outer.file == o.hold.file && !a.keptApart(outer, tid, opens[outer.file]) {
				continue next
			}
		}
		all = append(all, o)
	}
	return all
}

// enclosing returns the opens in the request's way that h is inside, outermost first.
func (a *analysis) enclosing(h *Hold) (outer []*Hold) {
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	for _, token := range h.inside {
		if other := a.s.holds[token]; a.overlapping[other] && other.file.inode != 0 && !other.closed {
			outer = append(outer, other)
		}
	}
	slices.SortFunc(outer, func(x, y *Hold) int { return cmp.Compare(x.seq, y.seq) })
	return outer
}

// keptApart reports whether h's opener still has its file open, and shares no
// such open with a thread's descriptors.
func (a *analysis) keptApart(h *Hold, tid int, descriptors []proc.Open) bool {
	opener := h.request.Party.Process()
	kept := proc.Opens(opener.PID, a.s.mount.Device(), inheritable, func(inode uint64) bool { return inode == h.file.inode })
	kept = slices.DeleteFunc(kept, func(o proc.Open) bool { return o.Access != h.file.access })
	return len(kept) > 0 && opener.Alive() && !slices.ContainsFunc(kept, func(theirs proc.Open) bool {
		return slices.ContainsFunc(descriptors, func(own proc.Open) bool { return proc.SameOpen(tid, own, opener.PID, theirs) })
	})
}
