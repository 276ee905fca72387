package locks

import (
	"slices"

	"dsfs/enq"
)

// A user who may list a directory may hold it. That must not give them a say over the
// files beneath it that they could not open themselves.

// reachOf returns the test of which datasets the maker of a request could use, or nil if
// that is all of them. It is made now, since the maker may have gone when it is needed.
func (s *Service) reachOf(r Request) func(name string) bool {
	if s.opts.MayUse == nil || !r.Kind.IsJob() && !r.Named {
		return nil
	}
	return s.opts.MayUse(r.Party.Caller)
}

// passOutOfReach takes a request past the other users' requests for directories whose
// makers could use none of what it wants there. It reports whether there were any.
func (h *Hold) passOutOfReach() (passed bool) {
	for { // each look shows only the nearest blockers
		var tokens []enq.Token
		holds, waiters := h.s.graph.Blockers(h.Token())
		for _, e := range slices.Concat(holds, waiters) {
			if other := h.s.find(e.Token()); other != nil && other.cannotReach(e.Claims(), h.request) {
				tokens = append(tokens, e.Token())
			}
		}
		if !h.extend(&h.passed, tokens) {
			return passed
		}
		passed = true
	}
}

// cannotReach reports whether a hold, which now has claims, is in a request's way only by
// directories that it declared, and only for datasets that its user could not use.
func (h *Hold) cannotReach(claims []enq.Claim, r Request) bool {
	if h.request.reach == nil || h.request.Party.UID == r.Party.UID || !onlyAbove(claims, r.Claims) {
		return false
	}
	for _, wanted := range r.Claims {
		above := slices.DeleteFunc(slices.Clone(claims), func(c enq.Claim) bool { return !c.Covers(wanted.Resource) })
		if len(above) > 0 && (!covers(h.request.Claims, above) || h.request.reach(wanted.RName)) {
			return false
		}
	}
	return true
}
