package fs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// trailLife is how long after a rename an OPEN may still be on its way from
	// the old name.
	trailLife = time.Second
	// maxTrail is how many threads' lookups a node remembers.
	maxTrail = 1024
)

// A trail tells by which name a thread reached a node, which OPEN does not say.
// It matters for a file with several names, and for one that is being renamed:
// an open of the old name must not end up writing under the new.
//
// While there is such doubt the kernel is told not to cache the node's names,
// so every walk to it makes a LOOKUP. A thread that made none came by the last
// name that was cached.
type trail struct {
	via map[int]place
	// cachedAt is that name, and cached is set until the kernel has dropped it.
	cachedAt place
	cached   bool
	until    time.Time
}

// record notes a lookup, and reports whether the kernel may cache it.
func (t *trail) record(at place, tid int, doubt bool) bool {
	if !doubt && !t.following() {
		*t = trail{cachedAt: at, cached: true}
		return true
	}
	if t.via == nil || len(t.via) >= maxTrail {
		t.via = map[int]place{}
	}
	t.via[tid] = at
	t.cached = t.cached && at != t.cachedAt
	return false
}

func (t *trail) following() bool { return !t.until.IsZero() && time.Now().Before(t.until) }

func (t *trail) follow(now time.Time) { t.until = now.Add(trailLife) }

// placeOf returns the place by which a thread reached a node.
func (t *nodeTable) placeOf(n *node, tid int) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at, ok := n.trail.via[tid]; ok {
		return at
	}
	if n.trail.cachedAt.dir != nil && (n.trail.cached || n.trail.following()) {
		return n.trail.cachedAt
	}
	return n.latest()
}

// presentPlace returns a place where the node still is, or zero.
func (t *nodeTable) presentPlace(n *node, preferred place) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(n.places, preferred) {
		return preferred
	}
	if len(n.places) == 0 {
		return place{}
	}
	return n.latest()
}

// aboutToMove starts a file's trail, and reports whether the kernel has yet to
// drop the name at a place.
func (t *nodeTable) aboutToMove(at place, st *unix.Stat_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byFile[idOf(st)]
	if n == nil || n.kind != unix.S_IFREG {
		return false
	}
	n.trail.follow(time.Now())
	return n.trail.cached && n.trail.cachedAt == at
}
