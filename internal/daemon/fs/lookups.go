package fs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

const (
	// renameLag is how long after a rename an OPEN may still be on its way from
	// the old name.
	renameLag = time.Second
	// maxLookupHistory is how many threads' lookups a node remembers.
	maxLookupHistory = 1024
)

// namesCanSlip is set if the kernel, when it checks a cached entry, sends the name
// that the entry has by then. A walk to the old name of a file that is being renamed
// can so arrive as a LOOKUP of the new one. The file then needs a new node, which
// fails that check. An open file must keep the one it has.
var namesCanSlip = proc.KernelBefore(6, 14)

// A lookupHistory tells by which name a thread reached a node, which OPEN does not say.
// It matters for a file with several names, and for one that is being renamed:
// an open of the old name must not end up writing under the new.
//
// While there is such doubt the kernel is told not to cache the node's names,
// so every walk to it makes a LOOKUP. A thread that made none came by the last
// name that was cached.
type lookupHistory struct {
	via map[int]place
	// cachedAt is that name, and cached is set until the kernel has dropped it.
	cachedAt place
	cached   bool
	until    time.Time
}

// record notes a lookup, and reports whether the kernel may cache it.
func (h *lookupHistory) record(at place, tid int, doubt bool) bool {
	if !doubt && !h.following() {
		*h = lookupHistory{cachedAt: at, cached: true}
		return true
	}
	if h.via == nil || len(h.via) >= maxLookupHistory {
		h.via = map[int]place{}
	}
	h.via[tid] = at
	h.cached = h.cached && at != h.cachedAt
	return false
}

func (h *lookupHistory) following() bool { return !h.until.IsZero() && time.Now().Before(h.until) }

func (h *lookupHistory) follow(now time.Time) { h.until = now.Add(renameLag) }

// placeOf returns the place by which a thread reached a node.
func (t *nodeTable) placeOf(n *node, tid int) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at, ok := n.history.via[tid]; ok {
		return at
	}
	return n.placeWithoutLookup()
}

// placeWithoutLookup is placeOf for a thread that has made none. The caller has the table's mu.
func (n *node) placeWithoutLookup() place {
	if n.history.cachedAt.dir != nil && (n.history.cached || n.history.following()) {
		return n.history.cachedAt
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

// aboutToMove starts to keep a file's lookups, and reports whether the kernel has yet to
// drop the name at a place.
func (t *nodeTable) aboutToMove(at place, st *unix.Stat_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byFile[idOf(st)]
	if n == nil || n.kind != unix.S_IFREG {
		return false
	}
	n.history.follow(time.Now())
	t.save(n)
	return n.history.cached && n.history.cachedAt == at
}
