package fs

import "golang.org/x/sys/unix"

// hosts is all that depends on whether other hosts use the backing directory.
type hosts interface {
	// alone reports whether no other host does. Only then may the kernel cache
	// anything or use passthrough, and only then can there be survivors.
	alone() bool
	// beforeEnqueue comes before any change to the lock table.
	beforeEnqueue()
	// beforeLookup comes before a name is looked up in the directory that dir has open.
	beforeLookup(dir int, base string)
	// sizeChanged reports whether an open must be retried, because the kernel has
	// a size from before another host's write.
	sizeChanged(op *operation, flags int, st *unix.Stat_t) bool
	afterWrite(h *handle)
	beforeRelease(h *handle)
}

// oneHost is a mount that has its backing directory to itself.
type oneHost struct{}

func (oneHost) alone() bool                                    { return true }
func (oneHost) beforeEnqueue()                                 {}
func (oneHost) beforeLookup(int, string)                       {}
func (oneHost) sizeChanged(*operation, int, *unix.Stat_t) bool { return false }
func (oneHost) afterWrite(*handle)                             {}
func (oneHost) beforeRelease(*handle)                          {}

// sysplex is a mount whose backing directory and lock table are shared.
type sysplex struct {
	kernel Kernel
	// remote is set if a write that has returned may not yet show on other hosts.
	remote bool
}

func (sysplex) alone() bool { return false }

// beforeEnqueue lets other requests be served during the round trip to etcd.
func (s sysplex) beforeEnqueue() { s.kernel.Yield() }

// beforeLookup is Store.Refresh for one step of a walk.
func (sysplex) beforeLookup(dir int, base string) {
	for _, name := range []string{"", base} {
		const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_FORCE_SYNC
		_ = unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS, new(unix.Statx_t)) // the lookup will fail likewise
	}
}

// sizeChanged matters because the kernel would cut mappings and copies to the old size.
func (sysplex) sizeChanged(op *operation, flags int, st *unix.Stat_t) bool {
	canRetry := (op.previous == nil || op.previous.op.at != op.at) && op.caller.TID != 0
	return canRetry && flags&unix.O_TRUNC == 0 && uint64(st.Size) != op.size
}

// afterWrite starts sending the data to the server. Left in this host's cache,
// it could arrive long after the hold was lost. Flush reports a failure.
func (s sysplex) afterWrite(h *handle) {
	if s.remote {
		_ = unix.SyncFileRange(h.fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// beforeRelease stores what a mapping wrote after the last FLUSH. Closing would
// not, if the descriptor stays open as the node's guard.
func (s sysplex) beforeRelease(h *handle) {
	s.beforeEnqueue()
	if h.flags&unix.O_ACCMODE == unix.O_RDWR {
		_ = h.flush() // there is no one left to tell
	}
}
