package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

func (f *fileSystem) Link(interrupted <-chan struct{}, in *fuse.LinkIn, base string, out *fuse.EntryOut) fuse.Status {
	at, err := f.place(in.NodeId, base)
	if err != nil {
		return f.status(err)
	}
	op, err := f.onNode(f.call(interrupted, &in.InHeader), in.Oldnodeid)
	if err != nil {
		return f.status(err)
	}
	n, source := op.node, &target{place: op.at}
	op.at, op.also, op.waitsAt = at, op.at, []*node{at.dir}
	if source.dir != nil {
		op.waitsAt = append(op.waitsAt, source.dir)
	}
	var cached bool
	op.plan = func() (locks.Request, error) {
		claims := f.claim(nil, f.nodes.name(at), fileID{}, 0, enq.Exclusive)
		if source.dir != nil {
			_ = f.inspect(source) // then it does not exist
			cached = f.nodes.aboutToMove(source.place, &source.st)
			claims = f.claim(claims, source.name, idOf(&source.st), links(&source.st)+1, enq.Exclusive)
		}
		return locks.Request{Kind: locks.FileCall, Effect: locks.AddsName, Claims: claims, Writes: true}, nil
	}
	follow := func(dir int) error {
		f.noteUse(op, activity.Read, source.place)
		f.noteUse(op, activity.Create, at)
		inode := f.nodes.inode(n.file)
		if source.dir != nil {
			f.Locks.Linked(locks.File{Name: source.name, Inode: inode})
		} else {
			f.inherit(n, &op.hold, inode)
		}
		return f.lookUp(dir, at, op.caller.TID, out)
	}
	op.redo = func() (bool, error) {
		made := &target{place: at}
		if err := f.inspect(made); err != nil || !made.exists {
			return false, err
		}
		if request, _ := op.plan(); source.dir == nil && len(n.openHolds()) == 0 && len(request.Claims) > 0 && !op.holds(request) {
			_ = f.submit(op, request) // for the open to inherit; the last daemon's is still there
		}
		return true, f.inDirectory(at, follow)
	}
	op.act = func() (outcome, error) {
		if source.dir != nil && f.nodes.find(&source.st) != n {
			return nameChanged, nil
		}
		// While the kernel has the old name cached, a thread that came by it could
		// be taken to have come by the new. A second walk drops it.
		if cached && op.caller.TID != 0 && !op.isRetry() {
			return nameChanged, nil
		}
		if result, err := f.beforeNameChange(op, n); result != done || err != nil {
			return result, err
		}
		return done, f.inDirectory(at, func(dir int) error {
			if err := f.linkInJob(op.call, source, at, func() error { return f.link(n, dir, base) }); err != nil {
				return err
			}
			return follow(dir)
		})
	}
	return f.status(f.run(op))
}

func (f *fileSystem) link(n *node, dir int, base string) error {
	// Its lock is taken only by Publish, which may be waiting for the same name.
	if t := f.temps.get(f.nodes.inode(n.file)); t != nil && t.mu.TryLock() {
		defer t.mu.Unlock()
		if t.file != nil {
			return t.file.Link(dir, base)
		}
	}
	file, err := f.reach(n)
	if err != nil {
		return err
	}
	defer file.close()
	return unix.Linkat(unix.AT_FDCWD, store.FDPath(file.fd), dir, base, unix.AT_SYMLINK_FOLLOW)
}
