package fs

import (
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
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

func openRequest(flags int, claims []enq.Claim) locks.Request {
	return locks.Request{Kind: locks.Open, Claims: claims, Writes: writes(flags), Flags: flags}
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
	op := &operation{call: c, began: time.Now(), node: n, size: f.nodes.attr(n).Size, at: f.nodes.placeOf(n, c.caller.TID), previous: f.retries.Take(c.caller.TID)}
	// If a second walk leads to the same node, and not by its name, it is a file
	// that is open, reached through /proc/self/fd.
	if p := op.previous; p != nil && p.op.node == n && !p.walked.Load() || c.caller.TID == 0 {
		op.at = f.nodes.presentPlace(n, op.at)
	}
	if p := op.previous; p != nil && p.op.at == op.at && !p.op.began.IsZero() {
		op.began = p.op.began
	}
	if was := c.earlier; was != nil && was.At.Dir != 0 { // the file may have been renamed during the wait
		op.at, op.began = f.nodes.resumePlace(was.At), time.Unix(0, was.Began)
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
	if op.willRetry {
		return f.claimOccupant(op.at, mode)
	}
	return f.claim(nil, f.nodes.name(op.at), n.file, uint64(f.nodes.attr(n).Nlink), mode)
}

// openNode opens an operation's file, if its name still leads there. It returns a
// descriptor only if it is done, with no error.
func (f *fileSystem) openNode(op *operation, flags int, st *unix.Stat_t) (int, outcome, error) {
	n := op.node
	if op.at.dir == nil {
		return f.openUnnamed(op, flags, st)
	}
	name := f.nodes.name(op.at)
	fd, err := f.openAs(n, name, backingFlags(flags), st)
	if err == unix.EPERM {
		fd, err = f.openAppendOnly(n, name, flags, st)
	}
	if err == unix.ENOENT {
		return -1, nameChanged, nil
	} else if err != nil {
		return -1, done, err
	}
	result, err := f.recheck(op, fd, flags, st)
	if result != done || err != nil {
		_ = unix.Close(fd)
		fd = -1
	}
	return fd, result, err
}

// openUnnamed opens a file that is reached through /proc/self/fd.
func (f *fileSystem) openUnnamed(op *operation, flags int, st *unix.Stat_t) (int, outcome, error) {
	guard := op.node.shareGuard()
	if guard == nil && op.caller.TID == 0 {
		return -1, nameChanged, nil
	} else if guard == nil {
		return -1, done, unix.ENOENT
	}
	defer guard.close()
	if err := unix.Fstat(guard.fd, st); err != nil {
		return -1, done, err
	}
	fd, err := unix.Open(store.FDPath(guard.fd), backingFlags(flags)|unix.O_CLOEXEC, 0)
	return fd, done, err
}

// recheck allows for what has changed since the kernel last saw the file.
func (f *fileSystem) recheck(op *operation, fd, flags int, st *unix.Stat_t) (outcome, error) {
	if f.nodes.find(st) != op.node { // a new file, with the number of the one removed
		return nameChanged, nil
	}
	told := f.nodes.attr(op.node)
	if st.Nlink > 1 && told.Nlink <= 1 {
		f.nodes.describe(op.node, st)
		return planChanged, nil
	}
	if op.caller.UID == 0 || !f.judgesCallers && st.Mode == told.Mode && st.Uid == told.Uid && st.Gid == told.Gid {
		return done, nil
	}
	want := [...]uint32{unix.R_OK, unix.W_OK, unix.R_OK | unix.W_OK, unix.R_OK | unix.W_OK}[backingFlags(flags)&unix.O_ACCMODE]
	if flags&fmodeExec != 0 {
		want = unix.X_OK
	}
	return done, op.user().Do(func() error { return unix.Faccessat2(fd, "", want, unix.AT_EACCESS|unix.AT_EMPTY_PATH) })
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
	// Writers that overlap make one version, and no hold keeps an exempt one behind the last.
	if writes(flags) && f.keepsVersions(op.at) && f.Locks.Exempt(f.nodes.name(op.at)) {
		f.settleOthers(op.node, 0)
	}
	var h *handle
	var claims []enq.Claim
	op.plan = func() (locks.Request, error) {
		claims = f.claimNode(op, mode)
		return openRequest(flags, claims), nil
	}
	op.act = func() (result outcome, err error) {
		if err := f.descriptors.admit(op.caller.UID); err != nil {
			return done, err
		}
		var st unix.Stat_t
		fd, result, err := f.openNode(op, flags, &st)
		if fd < 0 {
			return result, err
		}
		if f.hosts.sizeChanged(op, flags, &st) {
			_ = unix.Close(fd)
			return nameChanged, nil
		}
		h = &handle{fd: fd, flags: flags, appendOnly: isAppendOnly(fd, flags)}
		if !h.appendOnly { // or else no write to it could be undone
			h.write = f.newWholeWrite(op, flags, claims)
		}
		if err := f.joinJob(op, h, &st); err != nil {
			_ = unix.Close(fd)
			return done, err
		}
		return f.adopt(op, h, &st, claims, out)
	}
	if err := f.run(op); err != nil {
		if err == unix.ESTALE {
			f.awaitRenames(op.at.dir)
		}
		return f.status(err)
	}
	f.noteExemptWriters(h.write)
	if flags&unix.O_TRUNC != 0 {
		err = f.resize(h, 0)
	}
	if err == nil && out.BackingID != 0 && flags&unix.O_ACCMODE == unix.O_RDWR {
		// Under passthrough a mapping changes the file unseen, so a whole write saves it now.
		err = f.changing(h, 0, func() error { return nil })
	}
	if err != nil {
		f.Release(nil, &fuse.ReleaseIn{Fh: out.Fh})
		return f.status(err)
	}
	if flags&unix.O_TRUNC != 0 && in.Mode&fuse.OPEN_KILL_SUIDGID != 0 && dropPrivileges(h.fd) {
		f.kernel.ExpireAttributes(in.NodeId)
	}
	return fuse.OK
}

// adopt completes a handle, which has its backing file open, and gives it the
// operation's hold, cut down to claims. Unless it succeeds it closes the file.
func (f *fileSystem) adopt(op *operation, h *handle, st *unix.Stat_t, claims []enq.Claim, out *fuse.OpenOut) (outcome, error) {
	h.node, h.opener, h.uid = op.node, reader{op.caller.TID, op.at.dir}, op.caller.UID
	h.fh, h.opening = f.handles.next(), op.unique
	hold := op.hold.get()
	h.holdsAtOpen = len(claims) > 0
	if h.holdsAtOpen {
		if !slices.Equal(hold.Claims(), claims) {
			if err := hold.Become(op.call, claims); err != nil {
				_ = unix.Close(h.fd)
				return done, err
			}
		}
		if name := claims[0].RName; writes(h.flags) && hold.Appends(name) {
			h.mod = &appender{name: name, fresh: st.Size == 0}
		}
	}
	if err := f.heedMark(op, h, st); err != nil {
		_ = unix.Close(h.fd)
		return done, err
	}
	if result, err := f.attach(op, h, st, out); result != done || err != nil {
		if result == planChanged {
			result, err = f.queueBehindSurvivor(op.node, h.fd, claims)
		}
		_ = unix.Close(h.fd)
		return result, err
	}
	use := activity.UseOf(h.flags)
	if op.creates {
		use = activity.Create
	}
	f.noteUse(op, use, op.at)
	if h.holdsAtOpen {
		h.takeHold(&op.hold, f.nodes.inode(h.node.file))
	}
	f.save(h)
	f.handles.put(h.fh, h)
	out.Fh = h.fh
	if !h.holdsAtOpen && h.temp == nil && op.at.dir != nil {
		f.holdUnlessExempt(h, op.at) // the rule may have been removed since the plan
	}
	f.rewrites.opened(h, h.flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL)
	return done, nil
}
