package fs

import "golang.org/x/sys/unix"

// refresh is Store.Refresh for one step of a walk.
func refresh(dir int, base string) {
	for _, name := range []string{"", base} {
		const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_FORCE_SYNC
		_ = unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS, new(unix.Statx_t)) // the lookup will fail likewise
	}
}

// push starts sending what has been written to the server. Left in this host's
// cache, it could arrive long after the hold was lost. Flush reports a failure.
func (f *fileSystem) push(h *handle) {
	if f.writesLag {
		_ = unix.SyncFileRange(h.fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// check fails once the handle's hold may have been lost.
func (f *fileSystem) check(h *handle) error {
	if h.hold != nil || !f.Shared {
		return h.hold.Check()
	}
	h.node.mu.Lock()
	defer h.node.mu.Unlock()
	return h.bequest.Check()
}

// resized reports whether another host changed the size of a file after the
// kernel looked it up. The kernel would cut mappings and copies to the old size.
func (f *fileSystem) resized(op *operation, flags int, st *unix.Stat_t) bool {
	// What is parked may be an earlier call, whose retry found its name gone.
	canRewalk := (op.parked == nil || op.parked.op.at != op.at) && op.caller.TID != 0
	return f.Shared && canRewalk && flags&unix.O_TRUNC == 0 && uint64(st.Size) != op.size
}
