package fs

import (
	"hash/maphash"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

// mapsUncached is set if the kernel allows a shared mapping of a file that bypasses
// its cache. If not, a sysplex uses the cache too, for the length of each open.
// Reads are still fenced, since the kernel then sends a GETATTR before each.
var mapsUncached = !proc.KernelBefore(6, 6)

// A version tells one content of a file from another.
type version struct {
	size              int64
	modified, changed unix.Timespec
}

func versionOf(st *unix.Stat_t) version { return version{st.Size, st.Mtim, st.Ctim} }

var digestSeed = maphash.MakeSeed()

// digest stands for a version in a fifth of the room. It is never 0.
func (v version) digest() uint64 { return max(maphash.Comparable(digestSeed, v), 1) }

// pageCache is what is known of the kernel's cache of a file. It is guarded by
// the node's mu.
type pageCache struct {
	// opened is the digest of the version that the latest readers found, and kept the one
	// that the pages are known to be of. The kernel drops older pages only as an
	// open returns, so that is known once such a reader has closed.
	opened, kept uint64
	// truncated is when truncate(2) was last called, and truncator by whom, if
	// no other thread has come since.
	truncated *time.Time
	truncator int32
	// reread is set if more than one open has found that version.
	reread bool
}

// truncateLag is the longest that a thread is expected to take to wake.
const truncateLag = 5 * time.Second

func (o *opens) truncatedBy(tid int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.cache.sizeInDoubt(tid) {
		tid = 0
	}
	o.cache = pageCache{truncated: new(time.Now()), truncator: int32(tid)}
}

// sizeInDoubt reports whether the kernel may still have the size from before a
// truncate(2), and so pad a cached read with zeros. It takes the new size only
// when the truncating thread wakes, which is after its hold has gone. A thread
// that has the file to itself is spared, since before Linux 6.6 it could not
// map a file that is not cached.
func (c *pageCache) sizeInDoubt(tid int) bool {
	if tid != int(c.truncator) {
		c.truncator = 0
	}
	return c.truncator == 0 && c.truncated != nil && time.Since(*c.truncated) < truncateLag
}

// servesBetter reports whether an open is to read a small file that is read again and
// again. The kernel's cache costs a request to fill, and then less than passthrough.
func (c *pageCache) servesBetter(h *handle, st *unix.Stat_t) bool {
	return !writes(h.flags) && h.holdsAtOpen && st.Size <= smallFile && c.reread && c.kept == versionOf(st).digest()
}

func (c *pageCache) closed(h *handle) {
	if h.version.digest() == c.opened {
		c.kept, c.reread = c.opened, c.kept == c.opened
	}
}

// openFlags chooses among passthrough, the page cache and direct transfers. The
// caller has the node's mu.
func (f *fileSystem) openFlags(h *handle, st *unix.Stat_t) uint32 {
	o, flags := &h.node.opens, uint32(0)
	if h.unruled == nil && (!f.remote || !writes(h.flags)) {
		flags |= fuse.FOPEN_NOFLUSH
	}
	// Under passthrough fcntl cannot clear O_DIRECT, as dd does for its last block.
	direct := h.flags&unix.O_DIRECT != 0 && writes(h.flags) && o.backing != 0
	if direct || h.mustWriteThroughDaemon() || !f.hosts.alone() && mapsUncached || h.mod != nil || o.backing == 0 && o.cache.sizeInDoubt(h.opener.tid) {
		flags |= fuse.FOPEN_DIRECT_IO
	}
	h.version = versionOf(st)
	switch {
	case o.backing != 0:
		flags |= fuse.FOPEN_PASSTHROUGH
	case h.flags&unix.O_ACCMODE == unix.O_WRONLY:
		// What is only written need not be cached on both sides.
		flags |= fuse.FOPEN_DIRECT_IO
	case f.hosts.alone() && h.version.digest() == o.cache.kept && flags&fuse.FOPEN_DIRECT_IO == 0:
		flags |= fuse.FOPEN_KEEP_CACHE
	}
	o.cache.opened = h.version.digest()
	if writes(h.flags) {
		o.cache.opened, o.cache.kept = 0, 0
	}
	return flags
}
