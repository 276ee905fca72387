package fs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/namelock"
)

// cacheLife is how long a change made directly in the backing directory can go unseen.
const cacheLife = time.Second

// attrLife returns how long the kernel may cache attributes. While a queued
// call is on its way back, a neighbour's stat must not answer its GETATTR.
func (f *fileSystem) attrLife() time.Duration {
	if !f.hosts.alone() || f.retries.AnyQueued() {
		return 0
	}
	return cacheLife
}

// place returns a name in a directory that the kernel has named.
func (f *fileSystem) place(dir uint64, base string) (place, error) {
	n, err := f.nodes.get(dir)
	at := place{n, base}
	if err == nil && f.reserved(at) {
		err = unix.EPERM
	}
	return at, err
}

func (f *fileSystem) reserved(at place) bool {
	return at.dir == f.nodes.root && (at.base == dataset.StateDir || at.base == ctl.Dir)
}

func (f *fileSystem) Lookup(interrupted <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	at, err := f.place(in.NodeId, base)
	if err != nil {
		return fuse.ENOENT
	}
	if pending := f.retries.Peek(int(in.Pid)); pending != nil && pending.op.via == base {
		pending.walked.Store(true)
	}
	if w := f.writes.latestAt(at); w != nil {
		f.movedOn(callerOf(in))
		f.settleWrite(w)
	}
	c := f.call(interrupted, in)
	if f.hidesFromMaker(c, at) {
		return fuse.ENOENT
	}
	err = f.usingPlace(at, func(dir int) error {
		f.hosts.beforeLookup(dir, base)
		return f.lookUp(dir, at, int(in.Pid), out)
	})
	if err == unix.ENOENT {
		err = f.lookUpRemoved(c, at, out)
	}
	if err == unix.ENOENT {
		f.retries.Missed(int(in.Pid))
	} else if err == nil && out.IsRegular() {
		f.fileLookedUp.Store(new(time.Now()))
	}
	return f.status(err)
}

// lookUp tells the kernel of what is at a place, whose directory dir has open.
func (f *fileSystem) lookUp(dir int, at place, tid int, out *fuse.EntryOut) error {
	var st unix.Stat_t
	if err := unix.Fstatat(dir, at.base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	_, err := f.enter(at, &st, tid, out)
	return err
}

// enter tells the kernel of a file, which it will later forget.
func (f *fileSystem) enter(at place, st *unix.Stat_t, tid int, out *fuse.EntryOut) (*node, error) {
	if idOf(st) == f.stateDir {
		return nil, unix.ENOENT
	}
	n, cacheable, err := f.nodes.enter(at, st, tid, !f.hosts.alone() || f.isWhole(at))
	if err != nil {
		return nil, err
	}
	// The node that the first try of a rename marked may have been forgotten since.
	if pending := f.retries.Peek(tid); cacheable && pending != nil && pending.op.access == namelock.Change {
		f.nodes.aboutToMove(at, st)
		cacheable = false
	}
	out.NodeId, out.Attr = n.id, f.nodes.describe(n, st)
	out.SetAttrTimeout(f.nodeAttrLife(n))
	if cacheable {
		out.SetEntryTimeout(cacheLife)
	}
	return n, nil
}

func (f *fileSystem) Forget(id, lookups uint64) { f.nodes.forget(id, lookups) }

func (f *fileSystem) Readlink(interrupted <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	err := f.afterVerdict(f.call(interrupted, in), in.NodeId, func(_ *node, fd int) error {
		n, err := unix.Readlinkat(fd, "", target)
		target = target[:max(n, 0)]
		return err
	})
	if err == unix.ENOENT { // replaced since it was looked up
		if former := f.nodes.formerTarget(in.NodeId); former != nil {
			return former, fuse.OK
		}
		err = unix.ESTALE
	}
	return target, f.status(err)
}

func (f *fileSystem) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	statfs := func(_ *node, fd int) error {
		var st syscall.Statfs_t
		err := syscall.Fstatfs(fd, &st)
		out.FromStatfsT(&st)
		return err
	}
	if f.withNode(in.NodeId, statfs) == nil {
		return fuse.OK
	}
	return f.status(f.withNode(fuse.FUSE_ROOT_ID, statfs))
}
