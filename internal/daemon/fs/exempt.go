package fs

import (
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/vfile"
)

// holdOpenFiles gives a hold to each open file whose exempt rule has been removed.
// Without it, a reader would see half of a write that began under the rule.
func (f *fileSystem) holdOpenFiles() {
	for _, h := range f.handles.all() {
		for h.temp == nil && h.hold.get().Exempted() && !f.holdAtPresentPlace(h) {
			continue // it has just been renamed
		}
	}
}

// holdAtPresentPlace reports false if the file moved before its name could be locked.
func (f *fileSystem) holdAtPresentPlace(h *handle) bool {
	at := f.nodes.presentPlace(h.node, place{})
	if at.dir == nil {
		return true
	}
	defer f.lockPlaces(namelock.Use, at, place{}).Unlock()
	if f.nodes.presentPlace(h.node, at) != at {
		return false
	}
	f.holdUnlessExempt(h, at)
	return true
}

// holdUnlessExempt gives a hold to an open file that has none. The caller has its place locked.
func (f *fileSystem) holdUnlessExempt(h *handle, at place) {
	n, mode := h.node, enq.Shared
	if h.flags&unix.O_ACCMODE != unix.O_RDONLY {
		mode = enq.Exclusive
	}
	name := f.nodes.name(at)
	claims := f.claim(nil, name, n.file, uint64(f.nodes.attr(n).Nlink), mode)
	if len(claims) == 0 {
		return
	}
	r := openRequest(h.flags, claims)
	r.Party = f.Locks.Describe(vfile.Caller{TID: h.opener.tid, UID: h.uid})
	hold, err := f.Locks.HoldOpenFile(r)
	if err != nil {
		f.Log.Warn("a file that was opened while exempt stays unlocked until it is closed", "dataset", name, "error", err)
		return
	}
	var granted holdOwner
	granted.own(hold)
	defer granted.release()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !h.closed && h.hold.get().Exempted() {
		h.takeHold(&granted, f.nodes.inode(n.file))
		f.saveLocked(h)
	}
}
