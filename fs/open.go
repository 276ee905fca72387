package fs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/locks"
)

// fmodeExec is in an OPEN's flags if the file is to be executed.
const fmodeExec = 0x20

func writes(flags int) bool { return flags&(unix.O_ACCMODE|unix.O_TRUNC) != unix.O_RDONLY }

// backingFlags returns the flags with which to open the backing file. Appending
// is decided at each write, since fcntl can change it. O_NONBLOCK keeps a FIFO
// that has been swapped in from hanging the open.
func backingFlags(flags int) int {
	access := flags & unix.O_ACCMODE
	if access == unix.O_RDONLY && flags&unix.O_TRUNC != 0 {
		access = unix.O_RDWR
	}
	return access | flags&(unix.O_SYNC|unix.O_DSYNC|unix.O_NOATIME) | unix.O_NONBLOCK | unix.O_NOCTTY
}

func (f *fileSystem) openRequest(flags int, claims []enq.Claim) locks.Request {
	r := locks.Request{Kind: locks.Open, Claims: claims, Writes: writes(flags)}
	r.Policy.NoWait = f.NonblockFails && flags&unix.O_NONBLOCK != 0
	return r
}

// onNode returns an operation on the file that a thread has reached. Its act
// must open the file with openNode.
func (f *fileSystem) onNode(c call, id uint64) (*operation, error) {
	if s := c.resumed; s != nil {
		s.op.call = c
		return s.op, nil
	}
	n, err := f.nodes.get(id)
	if err != nil {
		return nil, err
	}
	op := &operation{call: c, node: n, size: f.nodes.attr(n).Size, at: f.nodes.placeOf(n, c.caller.TID), parked: f.parking.claim(c.caller.TID)}
	// If a second walk leads to the same node, and not by its name, it is a file
	// that is open, reached through /proc/self/fd.
	if p := op.parked; p != nil && p.op.node == n && !p.walked || c.caller.TID == 0 {
		op.at = f.nodes.presentPlace(n, op.at)
	}
	op.via = op.at.base
	return op, nil
}

// claimNode returns the claims on an operation's file.
func (f *fileSystem) claimNode(op *operation, mode enq.Mode) []enq.Claim {
	n := op.node
	if op.at.dir == nil {
		unnamed := locks.File{Name: f.nodes.name(f.nodes.placeOf(n, 0)), Inode: f.nodes.inode(n.file)}
		return []enq.Claim{f.Locks.InodeClaim(unnamed, mode)}
	}
	if op.stale {
		return f.claimOccupant(op.at, mode)
	}
	return f.claim(nil, f.nodes.name(op.at), n.file, uint64(f.nodes.attr(n).Nlink), mode)
}

// openNode opens an operation's file, if its name still leads there.
func (f *fileSystem) openNode(op *operation, flags int, st *unix.Stat_t) (int, error) {
	n := op.node
	if op.at.dir == nil {
		open, ok := n.duplicate(st)
		if !ok {
			if op.caller.TID == 0 {
				return -1, errRewalk
			}
			return -1, unix.ENOENT
		}
		defer unix.Close(open)
		return unix.Open(dataset.FDPath(open), backingFlags(flags)|unix.O_CLOEXEC, 0)
	}
	name := f.nodes.name(op.at)
	fd, err := f.openAs(n, name, backingFlags(flags), st)
	if err == unix.EWOULDBLOCK { // a lease on the backing file is being broken
		fd, err = f.openAs(n, name, backingFlags(flags)&^unix.O_NONBLOCK, st)
	}
	if err == nil && f.nodes.find(st) != n { // a new file, with the number of the one removed
		_ = unix.Close(fd)
		err = unix.ENOENT
	}
	if err == unix.ENOENT {
		return -1, errRewalk
	} else if err != nil {
		return -1, err
	}
	if err = f.recheck(op, fd, flags, st); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// recheck allows for what has changed since the kernel last saw the file.
func (f *fileSystem) recheck(op *operation, fd, flags int, st *unix.Stat_t) error {
	told := f.nodes.attr(op.node)
	if st.Nlink > 1 && told.Nlink <= 1 {
		f.nodes.describe(op.node, st)
		return errReplan
	}
	if op.caller.UID == 0 || st.Mode == told.Mode && st.Uid == told.Uid && st.Gid == told.Gid {
		return nil
	}
	want := [...]uint32{unix.R_OK, unix.W_OK, unix.R_OK | unix.W_OK, unix.R_OK | unix.W_OK}[backingFlags(flags)&unix.O_ACCMODE]
	if flags&fmodeExec != 0 {
		want = unix.X_OK
	}
	return op.user().Do(func() error { return unix.Faccessat2(fd, "", want, unix.AT_EACCESS|unix.AT_EMPTY_PATH) })
}

func (f *fileSystem) Open(interrupted <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	op, err := f.onNode(f.call(interrupted, &in.InHeader), in.NodeId)
	if err != nil {
		return f.status(err)
	}
	flags, mode := int(in.Flags), enq.Shared
	if writes(flags) {
		mode = enq.Exclusive
	}
	var h *handle
	var claims []enq.Claim
	op.plan = func() (locks.Request, error) {
		claims = f.claimNode(op, mode)
		return f.openRequest(flags, claims), nil
	}
	op.act = func(hold **locks.Hold) error {
		var st unix.Stat_t
		fd, err := f.openNode(op, flags, &st)
		if err == nil && f.resized(op, flags, &st) {
			_ = unix.Close(fd)
			return errRewalk
		}
		if err == nil {
			h, err = f.adopt(op, fd, flags, &st, hold, claims, out)
		}
		return err
	}
	if err := f.run(op); err != nil {
		return f.status(err)
	}
	if flags&unix.O_TRUNC == 0 {
		return fuse.OK
	}
	if err := h.truncate(0); err != nil {
		f.Release(nil, &fuse.ReleaseIn{Fh: out.Fh})
		return f.status(err)
	}
	if in.Mode&fuse.OPEN_KILL_SUIDGID != 0 && dropPrivileges(h.fd) {
		f.conn.ExpireAttributes(in.NodeId)
	}
	return fuse.OK
}

// adopt makes a handle of an open backing file and of the hold, cut down to
// claims. If it fails it closes fd.
func (f *fileSystem) adopt(op *operation, fd, flags int, st *unix.Stat_t, hold **locks.Hold, claims []enq.Claim, out *fuse.OpenOut) (*handle, error) {
	h := &handle{node: op.node, fd: fd, flags: flags, tid: op.caller.TID, dir: op.at.dir}
	if len(claims) > 0 {
		h.hold = *hold
		if !slices.Equal(h.hold.Claims(), claims) {
			if err := h.hold.Become(op.call, claims); err != nil {
				_ = unix.Close(fd)
				return nil, err
			}
		}
		h.appends = writes(flags) && h.hold.Appends(claims[0].RName)
	}
	if err := f.attach(h, st, out); err != nil {
		if err == errReplan {
			err = f.awaitSurvivor(op.node, fd, claims)
		}
		_ = unix.Close(fd)
		return nil, err
	}
	if h.hold != nil {
		h.hold.Opened(f.nodes.inode(h.node.file), flags)
		*hold = nil
	}
	h.fh = f.handles.add(h)
	out.Fh = h.fh
	return h, nil
}

// truncate serves ftruncate(2) and truncate(2).
func (f *fileSystem) truncate(c call, in *fuse.SetAttrIn, size int64) error {
	if fh, ok := in.GetFh(); ok {
		h, err := f.handle(fh)
		if err != nil {
			return err
		}
		return h.truncate(size)
	}
	op, err := f.onNode(c, in.NodeId)
	if err != nil {
		return err
	}
	if op.waitsAt = []*node{op.node}; op.at.dir != nil {
		op.waitsAt = append(op.waitsAt, op.at.dir)
	}
	op.plan = func() (locks.Request, error) {
		return locks.Request{Kind: locks.FileCall, Claims: f.claimNode(op, enq.Exclusive), Writes: true}, nil
	}
	op.node.truncatedBy(c.caller.TID)
	// Cutting a large file is slow, so it is done outside the names lock.
	var h handle
	op.act = func(hold **locks.Hold) error {
		var st unix.Stat_t
		fd, err := f.openNode(op, unix.O_WRONLY, &st)
		if err != nil {
			return err
		}
		if err := f.checkSurvivor(op.node, fd, f.claimNode(op, enq.Exclusive)); err != nil {
			_ = unix.Close(fd)
			return err
		}
		h.fd, h.hold, *hold = fd, *hold, nil
		return nil
	}
	if err := f.run(op); err != nil {
		return err
	}
	defer release(h.hold)
	// The next holder may get in before the kernel has had the answer.
	defer f.conn.ExpireAttributes(in.NodeId)
	defer op.node.truncatedBy(c.caller.TID)
	defer unix.Close(h.fd)
	return h.truncate(size)
}
