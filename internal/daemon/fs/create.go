package fs

import (
	"cmp"
	"regexp"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

// onNewName returns an operation that holds a name while it is made.
func (f *fileSystem) onNewName(c call, dir uint64, base string) (*operation, error) {
	at, err := f.place(dir, base)
	op := &operation{call: c, at: at, creates: true, waitsAt: []*node{at.dir}}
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
		r := openRequest(flags, claims(enq.Exclusive))
		if op.willRetry {
			r.Claims = f.claimOccupant(op.at, enq.Exclusive)
		}
		r.Private = isTemporary(base, flags, in.Mode)
		return r, nil
	}
	op.redo = func() (bool, error) { return false, f.takeBackCreate(op.call, op.at) }
	op.act = func() (outcome, error) {
		if err := f.descriptors.admit(op.caller.UID); err != nil {
			return done, err
		}
		// Once the file exists, one who only reads it, as flock(1) does, shares it.
		keep := claims(enq.Shared)
		if writes(flags) {
			keep = claims(enq.Exclusive)
		}
		h := &handle{flags: flags, write: f.newWholeWrite(op, flags, keep)}
		err := f.inDirectory(op.at, func(dir int) (err error) {
			mode := store.ApplyUmask(dir, in.Mode&0o7777, in.Umask)
			h.fd, err = f.createWhole(op.call, h.write, func() (fd int, err error) {
				err = f.create(op.call, op.at, func() error {
					return user.Do(func() (err error) {
						fd, err = unix.Openat(dir, base, backingFlags(flags)|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
						return err
					})
				})
				return fd, err
			})
			return err
		})
		if err == unix.EEXIST && flags&unix.O_EXCL == 0 {
			return nameChanged, nil // so that the kernel checks the caller against what is there
		} else if err != nil {
			return done, err
		}
		h.job = f.jobOfNew(op, flags)
		result, err := f.adoptNew(op, h, keep, out)
		if w := h.write; w != nil && (result != done || err != nil) {
			_, failed := w.journal.Undo(false)
			f.forgetRemoval(w.removal)
			return result, cmp.Or(err, failed)
		} else if w != nil {
			out.SetAttrTimeout(0)
		}
		return result, err
	}
	return f.status(f.run(op))
}

// madeUp matches a name that has room for the six random characters of mkstemp, or
// that is hidden, as an editor's swap file is.
var madeUp = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\w{6}|^\.`) })

// isTemporary reports whether a create is such as mkstemp and its kin make.
func isTemporary(base string, flags int, mode uint32) bool {
	return flags&(unix.O_EXCL|unix.O_ACCMODE) == unix.O_EXCL|unix.O_RDWR && mode&0o7777 == 0o600 && madeUp().MatchString(base)
}

// adoptNew is adopt for a file that the kernel is yet to hear of.
func (f *fileSystem) adoptNew(op *operation, h *handle, claims []enq.Claim, out *fuse.CreateOut) (outcome, error) {
	var st unix.Stat_t
	err := unix.Fstat(h.fd, &st)
	if err == nil {
		op.node, err = f.enter(op.at, &st, op.caller.TID, &out.EntryOut)
	}
	if err != nil {
		_ = unix.Close(h.fd)
		return done, err
	}
	result, err := f.adopt(op, h, &st, claims, &out.OpenOut)
	if result != done || err != nil {
		f.nodes.forget(op.node.id, 1)
	}
	return result, err
}

// makeAt creates something as the caller, and tells the kernel of it. dir has the
// place's directory open.
func (f *fileSystem) makeAt(c call, dir int, at place, out *fuse.EntryOut, create func(dir int) error) error {
	asCaller := func() error { return c.user().Do(func() error { return create(dir) }) }
	if err := f.create(c, at, asCaller); err != nil {
		return err
	}
	return f.lookUp(dir, at, c.caller.TID, out)
}

// opMkdir is FUSE_MKDIR.
const opMkdir = 9

// makeHeld is makeAt under an enqueue on the name.
func (f *fileSystem) makeHeld(c call, dir uint64, base string, mayWait bool, out *fuse.EntryOut, create func(dir int) error) fuse.Status {
	op, err := f.onNewName(c, dir, base)
	if err != nil {
		return f.status(err)
	}
	plan := op.plan
	op.plan = func() (locks.Request, error) {
		r, err := plan()
		r.Policy.NoWait = !mayWait
		if c.opcode == opMkdir {
			r.Kind = locks.DirectoryCall // a job may commit the directory, and leave files open in it
		}
		return r, err
	}
	op.redo = func() (bool, error) { return f.redoMake(c, op.at, out) }
	op.act = func() (outcome, error) {
		err := f.inDirectory(op.at, func(dir int) error { return f.makeAt(c, dir, op.at, out, create) })
		if err == nil {
			f.noteUse(op, activity.Create, op.at)
		}
		return done, err
	}
	return f.status(f.run(op))
}

func (f *fileSystem) Mknod(interrupted <-chan struct{}, in *fuse.MknodIn, base string, out *fuse.EntryOut) fuse.Status {
	// bind(2) makes no second try, in which it could wait.
	isSocket := in.Mode&unix.S_IFMT == unix.S_IFSOCK
	status := f.makeHeld(f.call(interrupted, &in.InHeader), in.NodeId, base, !isSocket, out, func(dir int) error {
		return unix.Mknodat(dir, base, store.ApplyUmask(dir, in.Mode, in.Umask), int(in.Rdev))
	})
	if isSocket && status == fuse.EAGAIN {
		return fuse.Status(unix.EADDRINUSE)
	}
	return status
}

func (f *fileSystem) Symlink(interrupted <-chan struct{}, in *fuse.InHeader, target, base string, out *fuse.EntryOut) fuse.Status {
	return f.makeHeld(f.call(interrupted, in), in.NodeId, base, true, out, func(dir int) error { return unix.Symlinkat(target, dir, base) })
}

// Mkdir takes no enqueue, unless a transaction needs one. One on the new name would wait
// for every job that holds a name beneath it, though those need the directory made.
func (f *fileSystem) Mkdir(interrupted <-chan struct{}, in *fuse.MkdirIn, base string, out *fuse.EntryOut) fuse.Status {
	at, err := f.place(in.NodeId, base)
	if err != nil {
		return f.status(err)
	}
	c := f.call(interrupted, &in.InHeader)
	mkdir := func(dir int) error { return unix.Mkdirat(dir, base, store.ApplyUmask(dir, in.Mode, in.Umask)) }
	if f.mkdirNeedsHold(c, at) || c.isRehearsal() || c.wasActing() {
		return f.makeHeld(c, in.NodeId, base, true, out, mkdir)
	}
	for {
		err := f.usingPlace(at, func(dir int) error { return f.makeAt(c, dir, at, out, mkdir) })
		if !f.madeRoom(err, c.caller.UID, 0) {
			return f.status(err)
		}
	}
}
