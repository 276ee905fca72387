package fs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"

	"dsfs/internal/common/ctl"
)

// router sends the requests that control files support to the controlFS. Any
// other request for one finds no node in the fileSystem, and fails with EPERM.
type router struct {
	*fileSystem
	control *controlFS
}

// controlCall begins a call that may wait without end. Whatever was kept for the
// thread's last call, it has not come back for.
func (r *router) controlCall(interrupted <-chan struct{}, in *fuse.InHeader) call {
	r.retries.Drop(int(in.Pid))
	r.rewrites.kept.Drop(int(in.Pid))
	return r.call(interrupted, in)
}

func (r *router) Lookup(interrupted <-chan struct{}, in *fuse.InHeader, base string, out *fuse.EntryOut) fuse.Status {
	switch {
	case isControl(in.NodeId):
		return r.status(r.control.lookUp(callerOf(in), append(slices.Clip(r.control.node(in.NodeId).path), base), out))
	case in.NodeId == fuse.FUSE_ROOT_ID && base == ctl.Dir:
		return r.status(r.control.lookUp(callerOf(in), nil, out))
	}
	if change := r.announcer.madeBy(in.Pid); change != nil && change.removed {
		r.control.enterDummy(in, out)
		return fuse.OK
	} else if change != nil {
		return fuse.ENOENT
	}
	return r.fileSystem.Lookup(interrupted, in, base, out)
}

func (r *router) Create(interrupted <-chan struct{}, in *fuse.CreateIn, base string, out *fuse.CreateOut) fuse.Status {
	if r.announcer.madeBy(in.Pid) == nil {
		r.movedOn(callerOf(&in.InHeader))
		status := r.fileSystem.Create(interrupted, in, base, out)
		if status.Ok() {
			r.heirCreated(in, base, out.Fh)
		}
		return status
	}
	r.control.enterDummy(&in.InHeader, &out.EntryOut)
	r.control.openDummy(&in.InHeader, out)
	return fuse.OK
}

func (r *router) Unlink(interrupted <-chan struct{}, in *fuse.InHeader, base string) fuse.Status {
	if r.announcer.madeBy(in.Pid) != nil {
		return fuse.OK
	}
	format := r.formatIn(in.NodeId, base)
	if format.RecFM == "" {
		return r.fileSystem.Unlink(interrupted, in, base)
	}
	r.bequeath(in, base, format) // first, since a successor could not read it once the file has gone
	status := r.fileSystem.Unlink(interrupted, in, base)
	if !status.Ok() {
		r.revokeBequest(in.Pid)
	}
	return status
}

func (r *router) Forget(id, lookups uint64) {
	if isControl(id) {
		r.control.forget(id, lookups)
	} else {
		r.fileSystem.Forget(id, lookups)
	}
}

func (r *router) GetAttr(interrupted <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if isControl(in.NodeId) {
		return r.control.getAttr(&in.InHeader, out)
	}
	return r.fileSystem.GetAttr(interrupted, in, out)
}

func (r *router) Statx(interrupted <-chan struct{}, in *fuse.StatxIn, out *fuse.StatxOut) fuse.Status {
	if !isControl(in.NodeId) {
		return r.fileSystem.Statx(interrupted, in, out)
	}
	var attr fuse.AttrOut
	status := r.control.getAttr(&in.InHeader, &attr)
	toStatx(&attr, out)
	return status
}

// SetAttr lets a writable control file be truncated or touched, which has no
// effect unless it is an open Editor.
func (r *router) SetAttr(interrupted <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if isControl(in.NodeId) && in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) == 0 {
		if in.Valid&fuse.FATTR_SIZE != 0 {
			if err := r.control.truncate(r.call(interrupted, &in.InHeader), in); err != nil {
				return r.status(err)
			}
		}
		if status := r.control.getAttr(&in.InHeader, out); out.Mode&0o222 != 0 {
			return status
		}
	}
	return r.fileSystem.SetAttr(interrupted, in, out)
}

func (r *router) Readlink(interrupted <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	if !isControl(in.NodeId) {
		return r.fileSystem.Readlink(interrupted, in)
	}
	info, err := r.control.tree.Stat(callerOf(in), r.control.node(in.NodeId).path)
	return []byte(info.Target), r.status(err)
}

func (r *router) GetXAttr(interrupted <-chan struct{}, in *fuse.InHeader, key string, value []byte) (uint32, fuse.Status) {
	if isControl(in.NodeId) {
		return 0, fuse.ENODATA
	}
	return r.fileSystem.GetXAttr(interrupted, in, key, value)
}

func (r *router) ListXAttr(interrupted <-chan struct{}, in *fuse.InHeader, list []byte) (uint32, fuse.Status) {
	if isControl(in.NodeId) {
		return 0, fuse.OK
	}
	return r.fileSystem.ListXAttr(interrupted, in, list)
}

func (r *router) Open(interrupted <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	r.aboutToOpen(in)
	if isControl(in.NodeId) {
		return r.status(r.control.open(r.controlCall(interrupted, &in.InHeader), in, out))
	}
	return r.fileSystem.Open(interrupted, in, out)
}

func (r *router) Read(interrupted <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	if !isControl(in.NodeId) {
		return r.fileSystem.Read(interrupted, in, buffer)
	}
	// A signal's handler cannot run until the read returns.
	c := r.controlCall(interrupted, &in.InHeader)
	c.restartable = true
	if c.isDone() {
		return fuse.ReadResultData(buffer[:copy(buffer, c.earlier.Result)]), fuse.OK
	}
	n, err := r.control.files.get(in.Fh).file.Read(c, buffer, int64(in.Offset))
	return fuse.ReadResultData(buffer[:n]), r.status(err)
}

func (r *router) Write(interrupted <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	if !isControl(in.NodeId) {
		return r.fileSystem.Write(interrupted, in, data)
	}
	c := r.controlCall(interrupted, &in.InHeader)
	if c.isDone() {
		return uint32(len(data)), fuse.OK
	}
	if editor, ok := r.control.editor(in.Fh); ok {
		return uint32(len(data)), r.status(editor.WriteAt(c, data, int64(in.Offset)))
	}
	return uint32(len(data)), r.status(r.control.files.get(in.Fh).file.Write(c, data))
}

func (r *router) Flush(interrupted <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !isControl(in.NodeId) {
		return r.fileSystem.Flush(interrupted, in)
	}
	if editor, ok := r.control.editor(in.Fh); ok {
		return r.status(editor.Flush(r.call(interrupted, &in.InHeader)))
	}
	return fuse.OK
}

func (r *router) Fsync(interrupted <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if isControl(in.NodeId) {
		return fuse.OK
	}
	return r.fileSystem.Fsync(interrupted, in)
}

func (r *router) FsyncDir(interrupted <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if isControl(in.NodeId) {
		return fuse.OK
	}
	return r.fileSystem.FsyncDir(interrupted, in)
}

func (r *router) Fallocate(interrupted <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if isControl(in.NodeId) {
		return fuse.EPERM
	}
	return r.fileSystem.Fallocate(interrupted, in)
}

func (r *router) Lseek(interrupted <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	if isControl(in.NodeId) {
		return fuse.EINVAL
	}
	return r.fileSystem.Lseek(interrupted, in, out)
}

func (r *router) CopyFileRange(interrupted <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	if isControl(in.NodeId) || isControl(in.NodeIdOut) {
		return 0, fuse.EXDEV
	}
	return r.fileSystem.CopyFileRange(interrupted, in)
}

func (r *router) Release(interrupted <-chan struct{}, in *fuse.ReleaseIn) {
	if isControl(in.NodeId) {
		r.control.release(in)
	} else {
		r.labelHeir(in.Fh)
		r.fileSystem.Release(interrupted, in)
	}
}

func (r *router) OpenDir(interrupted <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if isControl(in.NodeId) {
		return r.status(r.control.openDir(in, out))
	}
	return r.fileSystem.OpenDir(interrupted, in, out)
}

func (r *router) ReadDir(interrupted <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	if isControl(in.NodeId) {
		return r.control.readDir(in, out.AddDirEntry)
	}
	return r.fileSystem.ReadDir(interrupted, in, out)
}

func (r *router) ReadDirPlus(interrupted <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	if isControl(in.NodeId) {
		return r.control.readDir(in, func(e fuse.DirEntry) bool { return out.AddDirLookupEntry(e) != nil })
	}
	return r.fileSystem.ReadDirPlus(interrupted, in, out)
}

func (r *router) ReleaseDir(in *fuse.ReleaseIn) {
	if isControl(in.NodeId) {
		r.control.release(in)
	} else {
		r.fileSystem.ReleaseDir(in)
	}
}
