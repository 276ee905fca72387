package fs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

// opens is what the open handles of one node share.
type opens struct {
	mu      sync.Mutex
	handles []*handle
	// writers counts the handles that write under a hold.
	writers int32
	// guardUID is the user towards whose share of descriptors guard counts.
	guardUID uint32
	// guard is a descriptor that lasts from the first open to the last close.
	// It bears a flock, and is what the kernel passes reads and writes through
	// to. So the lock lasts as long as they can, even if the daemon dies.
	guard *sharedFD
	// original is an O_PATH descriptor of the node's first file, if it has a replacement.
	original int
	// lock is the flock on guard, or 0.
	lock int32
	// backing is guard's passthrough id, or 0. The kernel allows a file only
	// one, and no mixing of opens with it and without.
	backing int32
	// backingUID is the user within whose limits on space passthrough writes.
	backingUID uint32
	// mappable is set once an open could have left a writable mapping behind.
	mappable bool
	// These are set once someone else's flock has proved to be no survivor's.
	noWriterSurvives, noneSurvives bool
	// returned, if set, tells the journal that programs can no longer write the file themselves.
	returned func()
	cache    pageCache
}

func (o *opens) isOpen() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.handles) > 0
}

// openHolds returns the holds of the file's opens.
func (o *opens) openHolds() (holds []*locks.Hold) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.handles {
		if hold := h.hold.get(); hold != nil {
			holds = append(holds, hold)
		}
	}
	return holds
}

// shareGuard returns the guard for the caller to close, or nil if the file is not open.
func (o *opens) shareGuard() *sharedFD {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.handles) == 0 {
		return nil
	}
	return o.guard.share()
}

// inherit gives the hold of a link to the open of the unnamed file that it named.
func (f *fileSystem) inherit(n *node, link *holdOwner, inode uint64) {
	o := &n.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.handles {
		if link.get() != nil && h.hold.get() == nil {
			h.takeHold(link, inode)
			f.saveLocked(h)
		}
	}
}

// attach adds a handle to its node, and says how the kernel is to serve it. It
// adds nothing if a survivor may have the file, or a whole write is ending.
func (f *fileSystem) attach(op *operation, h *handle, st *unix.Stat_t, out *fuse.OpenOut) (outcome, error) {
	h.keeper = f.newKeeper(op, h, st)
	watched := h.write != nil || h.appendOnly || h.watchesWrites() || writes(h.flags) && f.roomIsTight()
	o, passthrough := &h.node.opens, f.mayPassThrough(h.fd, st) && !watched
	o.mu.Lock()
	defer o.mu.Unlock()
	if w := h.node.currentWrite(); w != nil && w.hasEnded() && len(o.handles) > 0 {
		h.node.write.Store(nil)
	} else if w != nil && w.hasEnded() {
		return nameChanged, nil // the node has been retired since it was checked
	} else if w != nil && w.closing.Load() {
		op.awaited = w
		return writeIsEnding, nil
	}
	if h.appendOnly && o.backing != 0 && h.flags&unix.O_ACCMODE == unix.O_RDWR {
		return done, unix.EPERM // a mapping would use the earlier open's passthrough
	}
	first := len(o.handles) == 0
	if first {
		o.guard, o.guardUID = newSharedFD(h.fd), h.uid
	}
	if first && passthrough && writes(h.flags) {
		// A guard open for writing would pass for a writable mapping.
		guard, err := unix.Open(store.FDPath(h.fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return done, err
		}
		o.guard.fd = guard
	}
	if h.holdsAtOpen && f.mayHaveSurvivors() && !o.raiseLock(writes(h.flags)) {
		if first && o.guard.fd != h.fd {
			o.guard.close()
		}
		return planChanged, nil
	}
	f.descriptors.add(h.uid, 1)
	if first && o.guard.fd != h.fd {
		f.descriptors.add(h.uid, 1)
	}
	if first && passthrough && !o.cache.servesBetter(h, st) {
		f.openBacking(h)
	}
	f.lend(h, st.Ino)
	o.shareKeeper(h)
	o.handles = append(o.handles, h)
	f.joinWrite(h)
	if h.holdsAtOpen && writes(h.flags) {
		o.writers++
	}
	o.mappable = o.mappable || o.backing != 0 && h.flags&unix.O_ACCMODE == unix.O_RDWR
	out.BackingID, out.OpenFlags = o.backing, f.openFlags(h, st)
	if h.watchesWrites() && o.backing != 0 { // an earlier open chose passthrough
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	if h.write != nil {
		// The daemon must see each close, and each write even if an earlier open chose passthrough.
		out.OpenFlags &^= fuse.FOPEN_NOFLUSH
		if o.backing != 0 {
			out.OpenFlags |= fuse.FOPEN_DIRECT_IO
		}
	}
	return done, nil
}

// lend tells the journal if a handle can write its file without the daemon. The caller has the node's mu.
func (f *fileSystem) lend(h *handle, inode uint64) {
	if o := &h.node.opens; o.backing != 0 && writes(h.flags) && o.returned == nil && f.Journal != nil {
		o.returned = f.Journal.Lend(inode)
	}
}

// detach closes a handle. It returns a descriptor for the caller to close, or 0.
// That is left until the hold has gone, since it may free a large file.
func (f *fileSystem) detach(h *handle) (original int) {
	o := &h.node.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	o.handles, h.closed = slices.DeleteFunc(o.handles, func(other *handle) bool { return other == h }), true
	if h.fd != o.guard.fd && h.fd >= 0 {
		_ = unix.Close(h.fd)
		f.descriptors.add(h.uid, -1)
	}
	if h.holdsAtOpen && writes(h.flags) {
		o.writers--
	}
	o.cache.closed(h)
	if len(o.handles) > 0 {
		if o.writers == 0 && o.lock == unix.LOCK_EX {
			o.setLock(unix.LOCK_SH)
		}
		return 0
	}
	if o.backing != 0 {
		f.kernel.CloseBacking(o.backing)
	}
	if o.returned != nil {
		o.returned()
		o.returned = nil
	}
	if o.lock != 0 {
		o.setLock(unix.LOCK_UN) // the kernel, or a child that the daemon is starting, may have the file a little longer
	}
	o.guard.close()
	f.descriptors.add(o.guardUID, -1)
	original = o.original
	if original != 0 {
		f.nodes.retire(h.node)
	}
	o.handles, o.guard, o.lock, o.backing, o.mappable, o.original = nil, nil, 0, 0, false, 0
	return original
}

// FlushMappings stores the pages that programs have changed through mappings,
// which would otherwise be lost when the connection closes.
func (s *Server) FlushMappings() {
	for _, h := range s.files.handles.all() {
		if h.flags&unix.O_ACCMODE == unix.O_RDWR {
			s.files.kernel.ExpireContent(h.node.id)
		}
	}
}
