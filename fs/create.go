package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/locks"
)

// masked applies the caller's umask, unless a default ACL takes its place.
func masked(dir int, mode, umask uint32) uint32 {
	if mode&umask == 0 {
		return mode
	}
	if _, err := unix.Getxattr(dataset.FDPath(dir), "system.posix_acl_default", nil); err == nil {
		return mode
	}
	return mode &^ umask
}

// onNewName returns an operation that holds a name while it is made.
func (f *fileSystem) onNewName(c call, dir uint64, base string) (*operation, error) {
	at, err := f.place(dir, base)
	op := &operation{call: c, at: at, waitsAt: []*node{at.dir}}
	op.plan = func() (locks.Request, error) {
		return locks.Request{Kind: locks.FileCall, Claims: f.claim(nil, f.nodes.name(at), fileID{}, 0, enq.Exclusive), Writes: true}, nil
	}
	return op, err
}

func (f *fileSystem) Create(interrupted <-chan struct{}, in *fuse.CreateIn, base string, out *fuse.CreateOut) fuse.Status {
	op, err := f.onNewName(f.call(interrupted, &in.InHeader), in.NodeId, base)
	if err != nil {
		return f.status(err)
	}
	flags, user := int(in.Flags), op.user()
	claims := func(mode enq.Mode) []enq.Claim { return f.claim(nil, f.nodes.name(op.at), fileID{}, 0, mode) }
	op.plan = func() (locks.Request, error) {
		if op.stale {
			return f.openRequest(flags, f.claimOccupant(op.at, enq.Exclusive)), nil
		}
		return f.openRequest(flags, claims(enq.Exclusive)), nil
	}
	op.act = func(hold **locks.Hold) error {
		var fd int
		err := f.inDirectory(op.at, func(dir int) error {
			mode := masked(dir, in.Mode&0o7777, in.Umask)
			return user.Do(func() (err error) {
				fd, err = unix.Openat(dir, base, backingFlags(flags)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
				return err
			})
		})
		if err == unix.EEXIST && flags&unix.O_EXCL == 0 {
			return errRewalk // so that the kernel checks the caller against what is there
		} else if err != nil {
			return err
		}
		// Once the file exists, one who only reads it, as flock(1) does, shares it.
		keep := claims(enq.Shared)
		if writes(flags) {
			keep = claims(enq.Exclusive)
		}
		if _, err = f.adoptNew(op, fd, flags, hold, keep, out); err == nil && flags&unix.O_EXCL != 0 {
			f.rewrites.drafted(draft{tid: op.caller.TID, dir: op.at.dir, fh: out.Fh})
		}
		return err
	}
	return f.status(f.run(op))
}

// adoptNew is adopt for a file that the kernel is yet to hear of.
func (f *fileSystem) adoptNew(op *operation, fd, flags int, hold **locks.Hold, claims []enq.Claim, out *fuse.CreateOut) (*handle, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	if err == nil {
		op.node, err = f.enter(op.at, &st, op.caller.TID, &out.EntryOut)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	h, err := f.adopt(op, fd, flags, &st, hold, claims, &out.OpenOut)
	if err != nil {
		f.nodes.forget(op.node.id, 1)
	}
	return h, err
}

// makeAt creates something as the caller, and tells the kernel of it. The
// caller has the names lock.
func (f *fileSystem) makeAt(c call, at place, out *fuse.EntryOut, create func(dir int) error) error {
	return f.inDirectory(at, func(dir int) error {
		if err := c.user().Do(func() error { return create(dir) }); err != nil {
			return err
		}
		return f.lookUp(dir, at, c.caller.TID, out)
	})
}

// makeHeld is makeAt under an enqueue on the name.
func (f *fileSystem) makeHeld(c call, dir uint64, base string, out *fuse.EntryOut, create func(dir int) error) fuse.Status {
	op, err := f.onNewName(c, dir, base)
	if err != nil {
		return f.status(err)
	}
	op.act = func(**locks.Hold) error { return f.makeAt(c, op.at, out, create) }
	return f.status(f.run(op))
}

func (f *fileSystem) Mknod(interrupted <-chan struct{}, in *fuse.MknodIn, base string, out *fuse.EntryOut) fuse.Status {
	return f.makeHeld(f.call(interrupted, &in.InHeader), in.NodeId, base, out, func(dir int) error {
		return unix.Mknodat(dir, base, masked(dir, in.Mode, in.Umask), int(in.Rdev))
	})
}

func (f *fileSystem) Symlink(interrupted <-chan struct{}, in *fuse.InHeader, target, base string, out *fuse.EntryOut) fuse.Status {
	return f.makeHeld(f.call(interrupted, in), in.NodeId, base, out, func(dir int) error { return unix.Symlinkat(target, dir, base) })
}

// Mkdir takes no enqueue. One on the new name would wait for every job that
// holds a name beneath it, though those need the directory made.
func (f *fileSystem) Mkdir(interrupted <-chan struct{}, in *fuse.MkdirIn, base string, out *fuse.EntryOut) fuse.Status {
	at, err := f.place(in.NodeId, base)
	if err != nil {
		return f.status(err)
	}
	f.names.RLock()
	defer f.names.RUnlock()
	return f.status(f.makeAt(f.call(interrupted, &in.InHeader), at, out, func(dir int) error {
		return unix.Mkdirat(dir, base, masked(dir, in.Mode, in.Umask))
	}))
}
