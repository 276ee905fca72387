package fs

import (
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/locks"
)

// opens is what the open handles of one node share.
type opens struct {
	mu      sync.Mutex
	handles []*handle
	// writers counts the handles that write under a hold.
	writers int
	// guard is a descriptor that lasts from the first open to the last close.
	// It bears a flock, and is what the kernel passes reads and writes through
	// to. So the lock lasts as long as they can, even if the daemon dies.
	guard int
	// lock is the flock on guard, or 0.
	lock int
	// These are set once someone else's flock has proved to be no such survivor's.
	noWriterSurvives, noneSurvives bool
	// backing is guard's passthrough id, or 0. The kernel allows a file only
	// one, and no mixing of opens with it and without.
	backing int32
	// mappable is set once an open could have left a writable mapping behind.
	mappable bool
	cache    pageCache
}

func (o *opens) isOpen() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.handles) > 0
}

// duplicate returns a new descriptor of the file, if it is open.
func (o *opens) duplicate(st *unix.Stat_t) (int, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.handles) == 0 || unix.Fstat(o.guard, st) != nil {
		return -1, false
	}
	fd, err := unix.FcntlInt(uintptr(o.guard), unix.F_DUPFD_CLOEXEC, 0)
	return fd, err == nil
}

// bequeath gives a hold to the open of an unnamed file, and reports whether
// there was one to take it.
func (o *opens) bequeath(hold *locks.Hold, inode uint64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.handles {
		if hold != nil && h.hold == nil && h.bequest == nil {
			h.bequest = hold
			hold.Opened(inode, h.flags)
			return true
		}
	}
	return false
}

// probePassthrough returns why reads and writes must go through the daemon, or
// nothing if they need not.
func (f *fileSystem) probePassthrough() string {
	switch {
	case f.Shared:
		return "its writes could not be fenced"
	case f.NoPassthrough:
		return "--passthrough off"
	}
	fd, err := f.Store.OpenAt(dataset.StateDir+"/format", unix.O_RDONLY, 0)
	if err != nil {
		return err.Error()
	}
	defer unix.Close(fd)
	id, err := f.conn.OpenBacking(fd)
	switch err {
	case nil:
		f.conn.CloseBacking(id)
		return ""
	case unix.ELOOP:
		return "the backing directory is on a stacked filesystem, such as overlayfs"
	case unix.EPERM:
		return "it needs CAP_SYS_ADMIN, and Linux 6.9 or later"
	}
	return "it needs Linux 6.9 or later, with CONFIG_FUSE_PASSTHROUGH"
}

// attach adds a handle to its node, and says how the kernel is to serve it. It
// fails with errReplan if a survivor has the file.
func (f *fileSystem) attach(h *handle, st *unix.Stat_t, out *fuse.OpenOut) error {
	o, passthrough := &h.node.opens, f.noPassthrough() == ""
	o.mu.Lock()
	defer o.mu.Unlock()
	first := len(o.handles) == 0
	if first {
		o.guard = h.fd
	}
	if first && passthrough && writes(h.flags) {
		// A guard open for writing would pass for a lingering mapping.
		guard, err := unix.Open(dataset.FDPath(h.fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		o.guard = guard
	}
	if h.hold != nil && !f.Shared && !o.raiseLock(writes(h.flags)) {
		if first && o.guard != h.fd {
			_ = unix.Close(o.guard)
		}
		return errReplan
	}
	if first && passthrough {
		o.backing, _ = f.conn.OpenBacking(o.guard) // or else it is served the slower way
	}
	o.handles = append(o.handles, h)
	if h.hold != nil && writes(h.flags) {
		o.writers++
	}
	o.mappable = o.mappable || o.backing != 0 && h.flags&unix.O_ACCMODE == unix.O_RDWR
	out.BackingID, out.OpenFlags = o.backing, f.openFlags(h, st)
	return nil
}

// detach closes a handle, and returns its bequest.
func (f *fileSystem) detach(h *handle) *locks.Hold {
	o := &h.node.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	o.handles = slices.DeleteFunc(o.handles, func(other *handle) bool { return other == h })
	if h.fd != o.guard && h.fd >= 0 {
		_ = unix.Close(h.fd)
	}
	if h.hold != nil && writes(h.flags) {
		o.writers--
	}
	o.cache.closed(h)
	if len(o.handles) > 0 {
		if o.writers == 0 && o.lock == unix.LOCK_EX {
			o.setLock(unix.LOCK_SH)
		}
		return h.bequest
	}
	if o.backing != 0 {
		f.conn.CloseBacking(o.backing)
	}
	if o.lock != 0 && (o.backing != 0 || h.temp != nil) {
		o.setLock(unix.LOCK_UN) // the kernel may not have let go of it yet
	}
	_ = unix.Close(o.guard)
	o.lock, o.backing, o.mappable = 0, 0, false
	return h.bequest
}

// FlushMappings stores the pages that programs have changed through mappings,
// which would otherwise be lost when the connection closes.
func (s *Server) FlushMappings() {
	for _, h := range s.files.handles.all() {
		if h.flags&unix.O_ACCMODE == unix.O_RDWR {
			s.files.conn.ExpireContent(h.node.id)
		}
	}
}
