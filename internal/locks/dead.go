package locks

import "slices"

// checkNotInsideDead fails a request that would be inside a hold, had that not
// been lost with an earlier lease. Its maker believes that no one has come
// between: '{ n=$(cat f); echo $((n+1)) >f; } 9>>f' would undo another host's update.
func (h *Hold) checkNotInsideDead() error {
	s := h.s
	var dead []*Hold
	s.mu.Lock()
	for lease, holds := range s.byLease {
		if lease.Err() != nil {
			for other := range holds {
				dead = append(dead, other)
			}
		}
	}
	s.mu.Unlock()

	a := s.newAnalysis(h)
	clear(a.overlapping)
	for _, other := range dead {
		if slices.Contains(a.jobs, other) {
			return other.Check()
		}
		if overlaps(other.Claims(), h.request.Claims) {
			a.overlapping[other] = true
		}
	}
	if len(a.overlapping) == 0 {
		return nil
	}
	a.examine()
	for other := range a.overlapping {
		if h.request.Kind != DirectoryCall && slices.Contains(a.Inside, other.token) {
			return other.Check()
		}
	}
	return nil
}
