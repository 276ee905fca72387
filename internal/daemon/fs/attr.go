package fs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/stamp"
	"dsfs/internal/daemon/store"
)

func (f *fileSystem) GetAttr(interrupted <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	c := f.call(interrupted, &in.InHeader)
	if err := f.awaitRetry(c, in.NodeId); err != nil {
		return f.status(err)
	}
	if in.Flags()&fuse.FUSE_GETATTR_FH != 0 && !f.hosts.alone() && !mapsUncached { // a read from the kernel's cache follows
		if _, err := f.handle(in.Fh()); err != nil {
			return f.status(err)
		}
	}
	return f.getAttr(c, in.NodeId, out)
}

func (f *fileSystem) getAttr(c call, id uint64, out *fuse.AttrOut) fuse.Status {
	n, err := f.nodes.get(id)
	if err != nil {
		return f.status(err)
	}
	if served, err := f.statAfterVerdict(c, n, out); served {
		return f.status(err)
	}
	if served, err := f.statAfterWrite(c, n, out); served {
		return f.status(err)
	}
	st, err := f.stat(n)
	if err == nil {
		out.Attr = f.nodes.describe(n, &st)
		out.SetTimeout(f.nodeAttrLife(n))
	}
	if err == unix.ENOENT {
		// It has gone since it was looked up. An error would fail an open that
		// should go on to find its replacement.
		out.Attr = f.nodes.attr(n)
		return fuse.OK
	}
	return f.status(err)
}

func (f *fileSystem) stat(n *node) (st unix.Stat_t, err error) {
	if n == f.nodes.root {
		return f.root.stat()
	}
	err = f.withNode(n.id, func(_ *node, fd int) error { return unix.Fstat(fd, &st) })
	return st, err
}

// Statx adds the time of birth.
func (f *fileSystem) Statx(interrupted <-chan struct{}, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	var attr fuse.AttrOut
	status := f.getAttr(f.call(interrupted, &in.InHeader), in.NodeId, &attr)
	toStatx(&attr, out)
	_ = f.withNode(in.NodeId, func(_ *node, fd int) error { // the rest stands without it
		var st unix.Statx_t
		err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st)
		out.Btime.FromStatxTimestamp(&st.Btime)
		out.Mask |= st.Mask & unix.STATX_BTIME
		return err
	})
	return status
}

func toStatx(a *fuse.AttrOut, out *fuse.StatxOut) {
	out.SetTimeout(a.Timeout())
	out.Statx = fuse.Statx{
		Mask: unix.STATX_BASIC_STATS, Ino: a.Ino, Size: a.Size, Blocks: a.Blocks, Blksize: a.Blksize,
		Mode: uint16(a.Mode), Nlink: a.Nlink, Uid: a.Uid, Gid: a.Gid,
		RdevMajor: unix.Major(uint64(a.Rdev)), RdevMinor: unix.Minor(uint64(a.Rdev)),
		Atime: fuse.SxTime{Sec: a.Atime, Nsec: a.Atimensec},
		Mtime: fuse.SxTime{Sec: a.Mtime, Nsec: a.Mtimensec},
		Ctime: fuse.SxTime{Sec: a.Ctime, Nsec: a.Ctimensec},
	}
}

func (f *fileSystem) SetAttr(interrupted <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	c := f.call(interrupted, &in.InHeader)
	size, resizes := in.GetSize()
	if resizes {
		if err := f.truncate(c, in, int64(size)); err != nil {
			return f.status(err)
		}
	}
	change := func(n *node, fd int) error {
		if isEmpty(in) && !mayDropPrivileges(in.InHeader.Uid, n, fd) {
			return unix.EPERM
		}
		if err := setAttr(fd, in); err != nil {
			return err
		}
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		if in.Valid&(fuse.FATTR_MTIME|fuse.FATTR_MTIME_NOW) == fuse.FATTR_MTIME {
			stamp.TimeWasSet(fd, &st)
		}
		out.Attr = f.nodes.describe(n, &st)
		out.SetTimeout(f.nodeAttrLife(n))
		return nil
	}
	var err error
	if resizes || isEmpty(in) { // the rest follows from a change of content
		err = f.withNode(in.NodeId, change)
	} else {
		err = f.changeAttrs(c, in.NodeId, change)
	}
	if err != unix.ENOENT {
		return f.status(err)
	}
	// The file was replaced after its lookup. Report success, as if the change had come just before.
	if n, _ := f.nodes.get(in.NodeId); n != nil && f.nodes.attr(n).Nlink == 0 {
		out.Attr = f.nodes.attr(n)
		return fuse.OK
	}
	return fuse.ENOENT
}

// isEmpty reports whether a request only clears the set-id bits. The kernel sends
// one for a write, and also for chown(-1, -1), without checking the caller.
func isEmpty(in *fuse.SetAttrIn) bool {
	return in.Valid&^(fuse.FATTR_FH|fuse.FATTR_LOCKOWNER|fuse.FATTR_KILL_SUIDGID) == 0
}

// mayDropPrivileges is false if a user is neither the owner of a set-id file nor
// could be writing it.
func mayDropPrivileges(uid uint32, n *node, fd int) bool {
	const setGID = unix.S_ISGID | unix.S_IXGRP
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return false
	}
	if uid == 0 || uid == st.Uid || n.kind == unix.S_IFDIR || st.Mode&unix.S_ISUID == 0 && st.Mode&setGID != setGID {
		return true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.handles, func(h *handle) bool { return writes(h.flags) })
}

// setAttr makes every change but that of size. The kernel has checked that the
// caller may.
func setAttr(fd int, in *fuse.SetAttrIn) error {
	uid, setUID := in.GetUID()
	gid, setGID := in.GetGID()
	if setUID || setGID || isEmpty(in) {
		err := unix.Fchownat(fd, "", int(int32(uid)), int(int32(gid)), unix.AT_EMPTY_PATH)
		if err != nil && (setUID || setGID) {
			return err
		}
	} else if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 {
		dropPrivileges(fd)
	}
	if mode, ok := in.GetMode(); ok {
		err := unix.Fchmod(fd, mode)
		if err == unix.EBADF { // it is O_PATH
			err = unix.Chmod(store.FDPath(fd), mode)
		}
		if err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	timespec := func(set, now uint32, sec uint64, nsec uint32) unix.Timespec {
		switch {
		case in.Valid&set == 0:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.Timespec{Sec: int64(sec), Nsec: int64(nsec)}
	}
	return unix.UtimesNanoAt(fd, "", []unix.Timespec{
		timespec(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		timespec(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}, unix.AT_EMPTY_PATH)
}

// dropPrivileges clears the set-id bits, as the backing filesystem would have
// if the writer had not been root. It reports whether there were any.
func dropPrivileges(fd int) bool {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 {
		return false
	}
	// If the daemon may not, it is not root, and its write clears them.
	_ = unix.Fchownat(fd, "", -1, -1, unix.AT_EMPTY_PATH)
	return true
}
