package locks

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/waitgraph"
)

// sharesWithFamily reports whether a process rule applies to the request.
func (h *Hold) sharesWithFamily() bool {
	set := h.s.Rules()
	return set.Has(rules.Process) && h.isCall() && slices.ContainsFunc(h.request.Claims, h.isProcessClaim)
}

func (h *Hold) isProcessClaim(c enq.Claim) bool {
	name := nameOf(c)
	return name != "" && h.s.Rules().Match(rules.Process, name)
}

// family returns the holds that the request shares under a process rule.
func (h *Hold) family(lineage []proc.ID) []enq.Token {
	if !h.sharesWithFamily() {
		return nil
	}
	ruled := slices.DeleteFunc(slices.Clone(h.request.Claims), func(c enq.Claim) bool { return !h.isProcessClaim(c) })
	return h.s.graph.Family(ruled, lineage)
}

func (h *Hold) addFamily(a *waitgraph.Analysis) { a.Inside = append(a.Inside, h.family(a.Lineage)...) }
