package locks

import (
	"maps"
	"slices"

	"dsfs/internal/daemon/waitgraph"
)

// checkNotInsideDead fails a request that would be inside a hold, had that not
// been lost with an earlier lease. Its maker believes that no one has come
// between: '{ n=$(cat f); echo $((n+1)) >f; } 9>>f' would undo another host's update.
func (h *Hold) checkNotInsideDead() error {
	s := h.s
	var dead []*Hold
	s.mu.Lock()
	for lease, holds := range s.byLease {
		if lease.Err() != nil {
			dead = slices.AppendSeq(dead, maps.Keys(holds))
		}
	}
	s.mu.Unlock()

	a := s.graph.Analyze(&h.node)
	var overlapping []*Hold
	for _, other := range dead {
		if slices.Contains(a.Jobs, &other.node) {
			return other.Check()
		}
		if waitgraph.Overlap(other.Claims(), h.request.Claims) {
			overlapping = append(overlapping, other)
		}
	}
	if len(overlapping) == 0 || h.request.Kind == DirectoryCall {
		return nil
	}
	a.AddOpens(true)
	h.addFamily(a)
	for _, other := range overlapping {
		if slices.Contains(a.Inside, other.Token()) || slices.Contains(a.Private, &other.node) || slices.Contains(a.Reopened, &other.node) && other.graphState().SelfWaited {
			return other.Check()
		}
	}
	return nil
}
