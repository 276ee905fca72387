package fs

import (
	"cmp"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/locks"
	"dsfs/internal/vfile"
)

// A target is a place and what is there now.
type target struct {
	place
	name   string
	exists bool
	st     unix.Stat_t
}

// links counts the names of a file, of which a directory has only one.
func links(st *unix.Stat_t) uint64 {
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return 1
	}
	return uint64(st.Nlink) //nolint:unconvert // it is narrower on some processors
}

func (t *target) is(kind uint32) bool { return t.exists && t.st.Mode&unix.S_IFMT == kind }

// inspect finds out what is at a target's place.
func (f *fileSystem) inspect(t *target) error {
	*t = target{place: t.place, name: f.nodes.name(t.place)}
	return f.inDirectory(t.place, func(dir int) error {
		err := unix.Fstatat(dir, t.base, &t.st, unix.AT_SYMLINK_NOFOLLOW)
		if t.exists = err == nil; err == unix.ENOENT {
			return nil
		}
		return err
	})
}

// survey looks at the targets, and returns the request that holds them all.
func (f *fileSystem) survey(targets ...*target) (locks.Request, error) {
	r := locks.Request{Kind: locks.FileCall, Writes: true}
	for _, t := range targets {
		if err := f.inspect(t); err != nil {
			return r, err
		}
		if t.is(unix.S_IFDIR) {
			r.Kind = locks.DirectoryCall
		}
		r.Claims = f.claim(r.Claims, t.name, idOf(&t.st), links(&t.st), enq.Exclusive)
	}
	return r, nil
}

// pinned keeps files open until the names lock is free, because freeing a large
// file's blocks is slow and happens at its last close.
type pinned []int

func (p *pinned) close() {
	for _, fd := range *p {
		_ = unix.Close(fd)
	}
}

// pin also checks that no survivor of an earlier daemon has the target open.
func (f *fileSystem) pin(p *pinned, dir int, t *target) error {
	if t.is(unix.S_IFLNK) {
		f.nodes.keepTarget(dir, t)
	}
	if !t.is(unix.S_IFREG) || f.remote {
		return nil
	}
	fd, err := unix.Openat(dir, t.base, backingFlags(unix.O_RDONLY)|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil //nolint:nilerr // a file need not be readable to be removed
	}
	*p = append(*p, fd)
	return f.checkSurvivor(f.nodes.find(&t.st), fd, f.claim(nil, t.name, idOf(&t.st), links(&t.st), enq.Exclusive))
}

// removed notes that the file that st described has lost a name.
func (f *fileSystem) removed(by vfile.Caller, at place, name string, st *unix.Stat_t) {
	if n := f.nodes.find(st); n != nil && n.isOpen() {
		f.Locks.Unlinked(locks.File{Name: name, Inode: f.nodes.inode(n.file)}, f.Locks.Describe(by))
	}
	f.nodes.removed(at, st)
}

func (f *fileSystem) Unlink(interrupted <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return f.status(f.remove(f.call(interrupted, in), in.NodeId, base, 0))
}

func (f *fileSystem) Rmdir(interrupted <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	return f.status(f.remove(f.call(interrupted, in), in.NodeId, base, unix.AT_REMOVEDIR))
}

func (f *fileSystem) remove(c call, dir uint64, base string, flags int) error {
	at, err := f.place(dir, base)
	if err != nil {
		return err
	}
	var pins pinned
	defer pins.close()
	t := &target{place: at}
	return f.run(&operation{
		call: c, at: at, renames: true, waitsAt: []*node{at.dir},
		plan: func() (locks.Request, error) { return f.survey(t) },
		act: func(**locks.Hold) error {
			return f.inDirectory(at, func(dir int) error {
				if err := f.pin(&pins, dir, t); err != nil {
					return err
				}
				if err := unix.Unlinkat(dir, base, flags); err != nil {
					return err
				}
				f.removed(c.caller, at, t.name, &t.st)
				return nil
			})
		},
	})
}

func (f *fileSystem) Rename(interrupted <-chan struct{}, in *fuse.RenameIn, oldBase, newBase string) fuse.Status {
	from, to := new(target), new(target)
	var fromErr, toErr error
	from.place, fromErr = f.place(in.NodeId, oldBase)
	to.place, toErr = f.place(in.Newdir, newBase)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return f.status(err)
	}
	exchange := in.Flags&unix.RENAME_EXCHANGE != 0
	var pins pinned
	defer pins.close()
	var cached bool
	op := &operation{call: f.call(interrupted, &in.InHeader), at: from.place, renames: true, waitsAt: []*node{from.dir, to.dir}}
	op.plan = func() (locks.Request, error) {
		r, err := f.survey(from, to)
		cached = f.nodes.aboutToMove(from.place, &from.st)
		cached = exchange && f.nodes.aboutToMove(to.place, &to.st) || cached
		return r, err
	}
	op.act = func(**locks.Hold) error {
		// The kernel would carry a cached name's life over to the new name, and
		// the file's trail would be lost. A second walk takes that life away.
		if cached && op.caller.TID != 0 && !op.parked.isOf(op) {
			return errRewalk
		}
		err := f.inDirectory(from.place, func(fromDir int) error {
			return f.inDirectory(to.place, func(toDir int) error {
				if err := cmp.Or(f.pin(&pins, fromDir, from), f.pin(&pins, toDir, to)); err != nil {
					return err
				}
				return unix.Renameat2(fromDir, oldBase, toDir, newBase, uint(in.Flags))
			})
		})
		if err == nil {
			f.renamed(op.caller, from, to, exchange)
		}
		return err
	}
	return f.status(f.run(op))
}

func (f *fileSystem) renamed(by vfile.Caller, from, to *target, exchange bool) {
	if exchange {
		f.nodes.moved(to.place, from.place, &to.st)
	} else if to.exists {
		f.removed(by, to.place, to.name, &to.st)
	}
	f.nodes.moved(from.place, to.place, &from.st)
	f.Locks.Renamed(from.name, to.name, exchange)
}
