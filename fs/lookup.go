package fs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/ctl"
	"dsfs/internal/namelock"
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

// openAs opens a name and checks that it is the node's file, or fails with
// ENOENT. The caller has the name locked.
func (f *fileSystem) openAs(n *node, name string, flags int, st *unix.Stat_t) (int, error) {
	fd, err := f.Store.OpenAt(name, flags, 0)
	switch err {
	case nil:
	case unix.ELOOP, unix.ENOTDIR, unix.EISDIR, unix.ENXIO, unix.EXDEV:
		return -1, unix.ENOENT
	default:
		return -1, err
	}
	if err = unix.Fstat(fd, st); err == nil && !n.is(st) {
		err = unix.ENOENT
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// reach returns a descriptor of a node, which may be O_PATH, for the caller to
// close. The caller has the node's names locked, or a name beneath it.
func (f *fileSystem) reach(n *node, st *unix.Stat_t) (int, error) {
	if fd, ok := n.duplicate(st); ok {
		return fd, nil
	}
	for _, name := range f.nodes.names(n) {
		if fd, err := f.openAs(n, name, unix.O_PATH, st); err != unix.ENOENT {
			return fd, err
		}
	}
	return -1, unix.ENOENT
}

// withNode calls use with a descriptor of a node, which may be O_PATH.
func (f *fileSystem) withNode(id uint64, use func(n *node, fd int, st *unix.Stat_t) error) error {
	n, err := f.nodes.get(id)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	lock := f.lockNode(namelock.Use, n)
	fd, err := f.reach(n, &st)
	lock.Unlock()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(n, fd, &st)
}

// lockNode locks all the known names of a node.
func (f *fileSystem) lockNode(access namelock.Access, n *node) *namelock.Lock {
	return f.names.Lock(access, func() []string { return f.nodes.names(n) })
}

// lockPlaces locks one or two places. It passes over one that is zero.
func (f *fileSystem) lockPlaces(access namelock.Access, at, also place) *namelock.Lock {
	return f.names.Lock(access, func() (names []string) {
		for _, p := range [...]place{at, also} {
			if p.dir != nil {
				names = append(names, f.nodes.name(p))
			}
		}
		return names
	})
}

// inDirectory calls use with a descriptor of a place's directory. The caller has
// the place locked.
func (f *fileSystem) inDirectory(at place, use func(dir int) error) error {
	var st unix.Stat_t
	dir, err := f.reach(at.dir, &st)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(dir)
}

// usingPlace is inDirectory for a caller that has no name locked.
func (f *fileSystem) usingPlace(at place, use func(dir int) error) error {
	defer f.lockPlaces(namelock.Use, at, place{}).Unlock()
	return f.inDirectory(at, use)
}

func (f *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	at, err := f.place(in.NodeId, base)
	if err != nil {
		return fuse.ENOENT
	}
	if pending := f.retries.Peek(int(in.Pid)); pending != nil && pending.op.via == base {
		pending.walked.Store(true)
	}
	f.settleWrite(f.writes.latestAt(at))
	err = f.usingPlace(at, func(dir int) error {
		f.hosts.beforeLookup(dir, base)
		return f.lookUp(dir, at, int(in.Pid), out)
	})
	if err == unix.ENOENT {
		f.retries.Missed(int(in.Pid))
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

func (f *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	err := f.withNode(in.NodeId, func(_ *node, fd int, _ *unix.Stat_t) error {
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
	statfs := func(_ *node, fd int, _ *unix.Stat_t) error {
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
