package fs

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/namelock"
)

// A sharedFD is a descriptor that the last of its users closes.
type sharedFD struct {
	fd    int
	users atomic.Int32
}

func newSharedFD(fd int) *sharedFD { return (&sharedFD{fd: fd}).share() }

// share adds a user. The caller knows that there is still another.
func (s *sharedFD) share() *sharedFD {
	s.users.Add(1)
	return s
}

func (s *sharedFD) close() {
	if s.users.Add(-1) == 0 {
		_ = unix.Close(s.fd)
	}
}

// maxKeptDirectories is well within ownDescriptors.
const maxKeptDirectories = 32

// keptDirectories has descriptors of the directories in recent use, so that a run
// of calls in one directory resolves it once. A descriptor follows its directory
// through the mount's own renames. It is kept for at most cacheLife, which bounds
// how long a move made directly in the backing directory goes unseen.
type keptDirectories struct {
	mu     sync.Mutex
	byNode map[*node]*sharedFD
}

// get returns a descriptor for the caller to close, or nil.
func (k *keptDirectories) get(n *node) *sharedFD {
	k.mu.Lock()
	defer k.mu.Unlock()
	if dir := k.byNode[n]; dir != nil {
		return dir.share()
	}
	return nil
}

func (k *keptDirectories) add(n *node, dir *sharedFD) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byNode == nil {
		k.byNode = map[*node]*sharedFD{}
		time.AfterFunc(cacheLife, k.clear)
	}
	if len(k.byNode) >= maxKeptDirectories {
		go closeAll(k.byNode) // the last close of a removed directory writes to the disk
		k.byNode = map[*node]*sharedFD{}
	}
	if k.byNode[n] == nil {
		k.byNode[n] = dir.share()
	}
}

func (k *keptDirectories) clear() {
	k.mu.Lock()
	kept := k.byNode
	k.byNode = nil
	k.mu.Unlock()
	closeAll(kept)
}

func closeAll(dirs map[*node]*sharedFD) {
	for _, dir := range dirs {
		dir.close()
	}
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
	err = unix.Fstat(fd, st)
	if err == nil && !n.is(st) {
		err = unix.ENOENT
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// atHand returns a descriptor that the daemon already has of a node, or nil.
func (f *fileSystem) atHand(n *node) *sharedFD {
	if n.kind == unix.S_IFDIR {
		return f.directories.get(n)
	}
	return n.shareGuard()
}

// reach returns a descriptor of a node, which may be O_PATH, for the caller to
// close. The caller has the node's names locked, or a name beneath it.
func (f *fileSystem) reach(n *node) (*sharedFD, error) {
	if file := f.atHand(n); file != nil {
		return file, nil
	}
	for _, name := range f.nodes.names(n) {
		var st unix.Stat_t
		fd, err := f.openAs(n, name, unix.O_PATH, &st)
		if err == unix.ENOENT {
			continue
		} else if err != nil {
			return nil, err
		}
		file := newSharedFD(fd)
		// Other hosts move directories unseen, and a descriptor would keep a filesystem
		// that is mounted within the backing directory from being unmounted.
		if n.kind == unix.S_IFDIR && !f.remote && n.file.dev == f.nodes.root.file.dev {
			f.directories.add(n, file)
		}
		return file, nil
	}
	return nil, unix.ENOENT
}

// withNode calls use with a descriptor of a node, which may be O_PATH.
func (f *fileSystem) withNode(id uint64, use func(n *node, fd int) error) error {
	n, err := f.nodes.get(id)
	if err != nil {
		return err
	}
	lock := f.lockNode(namelock.Use, n)
	file, err := f.reach(n)
	lock.Unlock()
	if err != nil {
		return err
	}
	defer file.close()
	return use(n, file.fd)
}

// inDirectory calls use with a descriptor of a place's directory. The caller has
// the place locked.
func (f *fileSystem) inDirectory(at place, use func(dir int) error) error {
	dir, err := f.reach(at.dir)
	if err != nil {
		return err
	}
	defer dir.close()
	return use(dir.fd)
}

// usingPlace is inDirectory for a caller that has no name locked.
func (f *fileSystem) usingPlace(at place, use func(dir int) error) error {
	defer f.lockPlaces(namelock.Use, at, place{}).Unlock()
	return f.inDirectory(at, use)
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
