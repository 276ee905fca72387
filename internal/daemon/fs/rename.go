package fs

import (
	"cmp"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/vfile"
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
		t.exists = err == nil
		if err == unix.ENOENT {
			return nil
		}
		return err
	})
}

// survey looks at the targets, and returns the request that holds them all.
func (f *fileSystem) survey(targets ...*target) (locks.Request, error) {
	r := locks.Request{Kind: locks.FileCall, Effect: locks.MovesName, Writes: true}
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

// openVictims keeps the files that a call removes open until their names are
// unlocked, because freeing a large file's blocks is slow and happens at its last close.
type openVictims []victim

type victim struct {
	fd    int
	small bool
}

// smallFile is the most that a file may have to be cheap to read again or to free.
const smallFile = 64 << 10

// close frees a large file now, so that its room is there when the call returns.
func (v *openVictims) close(kernel Kernel) {
	for _, file := range *v {
		if file.small {
			kernel.AfterReply(func() { _ = unix.Close(file.fd) })
		} else {
			_ = unix.Close(file.fd)
		}
	}
}

// prepare is done once a target, whose directory dir has open, may lose its name.
// It may not while a survivor of an earlier daemon has it open.
func (f *fileSystem) prepare(op *operation, victims *openVictims, dir int, t *target) (outcome, error) {
	if err := op.mayLoseName(t); err != nil {
		return done, err
	}
	n := f.nodes.find(&t.st)
	if result, err := f.beforeNameChange(op, n); result != done || err != nil {
		return result, err
	}
	if t.is(unix.S_IFLNK) {
		f.nodes.keepTarget(dir, t)
	}
	if !t.is(unix.S_IFREG) || f.remote {
		return done, nil
	}
	fd, err := unix.Openat(dir, t.base, backingFlags(unix.O_RDONLY)|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return done, nil //nolint:nilerr // a file need not be readable to be removed
	}
	*victims = append(*victims, victim{fd, t.st.Blocks*512 <= smallFile})
	return f.checkSurvivor(n, fd, f.claim(nil, t.name, idOf(&t.st), links(&t.st), enq.Exclusive))
}

// removing runs a system call that takes the name from whatever is at a target.
func (f *fileSystem) removing(by vfile.Caller, t *target, remove func() error) error {
	n := f.nodes.aboutToRemove(&t.st)
	if err := remove(); err != nil || n == nil {
		f.nodes.kept(n)
		return err
	}
	f.lostName(by, n, t, links(&t.st))
	return nil
}

// lostName follows the removal of a target, whose node had some links.
func (f *fileSystem) lostName(by vfile.Caller, n *node, t *target, links uint64) {
	if n.isOpen() {
		f.Locks.Unlinked(locks.File{Name: t.name, Inode: f.nodes.inode(n.file)}, f.Locks.Describe(by))
	}
	f.nodes.removed(n, t.place, links)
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
	var victims openVictims
	defer victims.close(f.kernel)
	t := &target{place: at}
	op := &operation{call: c, at: at, access: namelock.Change, waitsAt: []*node{at.dir}}
	op.plan = func() (locks.Request, error) { return f.survey(t) }
	op.redo = func() (bool, error) { return f.redoRemoval(c, t) }
	op.act = func() (result outcome, err error) {
		err = f.inDirectory(at, func(dir int) (err error) {
			result, err = f.prepare(op, &victims, dir, t)
			if result != done || err != nil {
				return err
			}
			c.leave(note{Acting: t.exists, From: f.targetRecordOf(t)})
			unlink := func() error { return f.unlinkAt(dir, base, flags) }
			plain := func() error { return f.unlinking(c.caller, dir, t, unlink) }
			return f.removing(c.caller, t, func() error { return f.alter(c, alteration{verb: removing, of: t}, plain) })
		})
		if result == done && err == nil && flags == 0 {
			f.noteUse(op, activity.Remove, at)
		}
		return result, err
	}
	return f.run(op)
}

func (f *fileSystem) Rename(interrupted <-chan struct{}, in *fuse.RenameIn, oldBase, newBase string) fuse.Status {
	from, to := new(target), new(target)
	var fromErr, toErr error
	from.place, fromErr = f.place(in.NodeId, oldBase)
	to.place, toErr = f.place(in.Newdir, newBase)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return f.status(err)
	}
	flags := uint(in.Flags)
	var victims openVictims
	defer victims.close(f.kernel)
	var cached bool
	op := &operation{
		call: f.call(interrupted, &in.InHeader), at: from.place, also: to.place,
		access: namelock.Change, waitsAt: []*node{from.dir, to.dir},
	}
	op.plan = func() (locks.Request, error) {
		r, err := f.survey(from, to)
		cached = f.nodes.aboutToMove(from.place, &from.st)
		cached = flags&unix.RENAME_EXCHANGE != 0 && f.nodes.aboutToMove(to.place, &to.st) || cached
		return r, err
	}
	op.redo = func() (bool, error) { return f.redoRename(op.call, from, to, flags) }
	op.act = func() (result outcome, err error) {
		// The kernel would go on caching the old name's entry under the new name, and
		// so make no lookups for the file's history. A second walk expires the entry.
		if cached && op.caller.TID != 0 && !op.isRetry() {
			return nameChanged, nil
		}
		err = f.inDirectory(from.place, func(fromDir int) error {
			return f.inDirectory(to.place, func(toDir int) (err error) {
				result, err = f.prepare(op, &victims, fromDir, from)
				if result == done && err == nil {
					result, err = f.prepare(op, &victims, toDir, to)
				}
				if result != done || err != nil {
					return err
				}
				return f.move(op.call, fromDir, from, toDir, to, flags)
			})
		})
		if result == done && err == nil {
			f.noteRename(op, from, to, flags)
		}
		return result, err
	}
	return f.status(f.run(op))
}

// move renames a target, and makes the nodes, the holds and the journal follow it.
// fromDir and toDir have the targets' directories open.
func (f *fileSystem) move(c call, fromDir int, from *target, toDir int, to *target, flags uint) error {
	by, exchange := c.caller, flags&unix.RENAME_EXCHANGE != 0
	found := note{Acting: from.exists, From: f.targetRecordOf(from), To: f.targetRecordOf(to)}
	if exchange {
		found.Opens = f.Locks.ClaimsOfOpens(from.name, to.name)
	}
	c.leave(found)
	plain := func() error {
		call := func() error { return unix.Renameat2(fromDir, from.base, toDir, to.base, flags) }
		if f.Writes == nil || !from.is(unix.S_IFDIR) && !to.is(unix.S_IFDIR) {
			return f.replacing(by, from, to, flags, call)
		}
		return f.Writes.RenameDirectory(nil, from.name, to.name, exchange, call)
	}
	rename := func() error { return f.alter(c, alteration{verb: renaming, of: from, to: to, flags: flags}, plain) }
	if !exchange {
		replace := func() error { return f.keepingFormat(by, fromDir, from, toDir, to, rename) }
		if err := f.removing(by, to, replace); err != nil {
			return err
		}
	} else if err := rename(); err != nil {
		return err
	} else {
		f.nodes.moved(to.place, from.place, &to.st)
	}
	f.nodes.moved(from.place, to.place, &from.st)
	f.Locks.Renamed(from.name, to.name, exchange)
	if exchange { // once the names are released, the note's claims may be out of date
		c.leave(note{Acting: true, Done: true})
	}
	return nil
}
