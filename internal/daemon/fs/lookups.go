package fs

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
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

// awaitRenames comes before an OPEN is told to walk its path again. A waiter is granted
// the old name while the kernel is still completing the rename, so its walk could slip.
func (f *fileSystem) awaitRenames(dir *node) {
	if !namesCanSlip || dir == nil {
		return
	}
	f.kernel.Yield()
	// There is no such entry, but the notice takes the directory's lock, which a rename holds to its end.
	stuck.Run(stuck.Patience, func() { f.kernel.ExpireEntry(dir.id, ".") })
}

// whereabouts is what is known of a node's names. Most nodes have one name, which the kernel
// has cached or which one thread has looked up. They need no more than the first fields.
type whereabouts struct {
	only [1]place
	// more, unless it is nil, stands in for only, cached and finder.
	more *fullWhereabouts
	// finder is the thread that has looked the name up, if it is not cached.
	finder int32
	cached bool
	// leaving is set while its last name is being removed. Its inode number may
	// be another file's by the time that the call returns.
	leaving bool
}

type fullWhereabouts struct {
	// places are the node's known names, the latest last. former is the one
	// that it lost last.
	places  []place
	former  place
	history lookupHistory
	// target is where a symbolic link pointed, once it is to be removed.
	target []byte
}

// expand returns the full form, which may be changed.
func (w *whereabouts) expand() *fullWhereabouts {
	if w.more != nil {
		return w.more
	}
	more := &fullWhereabouts{places: slices.Clone(w.places())}
	if at := w.only[0]; w.cached {
		more.history = lookupHistory{cachedAt: at, cached: true}
	} else if w.finder != 0 {
		more.history.via = map[int]place{int(w.finder): at}
	}
	*w = whereabouts{more: more, leaving: w.leaving}
	return more
}

// places returns the known names, the latest last. They must not be changed.
func (w *whereabouts) places() []place {
	switch {
	case w.more != nil:
		return w.more.places
	case w.only[0].dir == nil:
		return nil
	}
	return w.only[:]
}

func (w *whereabouts) latest() place {
	switch {
	case w.more == nil:
		return w.only[0]
	case len(w.more.places) == 0:
		return w.more.former
	}
	return w.more.places[len(w.more.places)-1]
}

// foundAt notes a thread's lookup, and reports whether the kernel may cache it.
func (w *whereabouts) foundAt(at place, tid int, linked, volatile bool) bool {
	if !linked && !volatile && (w.more == nil || w.more.target == nil && !w.more.history.following()) {
		*w = whereabouts{only: [1]place{at}, cached: true}
		return true
	}
	if !linked && w.more == nil && !w.cached && tid != 0 && (w.finder == 0 || int(w.finder) == tid) {
		w.only[0], w.finder = at, int32(tid)
		return false
	}
	more := w.expand()
	if !linked {
		more.places = more.places[:0]
	}
	more.places = append(slices.DeleteFunc(more.places, func(p place) bool { return p == at }), at)
	return more.history.record(at, tid, linked || volatile)
}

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
	if n.more == nil {
		return n.only[0]
	}
	if at, ok := n.more.history.via[tid]; ok {
		return at
	}
	return n.placeWithoutLookup()
}

// placeWithoutLookup is placeOf for a thread that has made none. The caller has the table's mu.
func (n *node) placeWithoutLookup() place {
	if h := &n.expand().history; h.cachedAt.dir != nil && (h.cached || h.following()) {
		return h.cachedAt
	}
	return n.latest()
}

// presentPlace returns a place where the node still is, or zero.
func (t *nodeTable) presentPlace(n *node, preferred place) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Contains(n.places(), preferred) {
		return preferred
	}
	if len(n.places()) == 0 {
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
	h := &n.expand().history
	h.follow(time.Now())
	t.save(n)
	return h.cached && h.cachedAt == at
}
