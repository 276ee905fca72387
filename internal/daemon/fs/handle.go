package fs

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/verdict"
)

// A handle is one open of a dataset.
type handle struct {
	fh uint64
	// opening is the request that made it.
	opening uint64
	node    *node
	fd      int
	flags   int
	// opener is the thread that opened the file, and uid its user.
	opener reader
	uid    uint32
	// hold is empty if the dataset is exempt or has no name.
	hold holdOwner
	// holdsAtOpen is false also if the hold came later, with the file's first name.
	holdsAtOpen bool
	// version is that of the file when it was opened.
	version version
	// mod is set inside a job that has the dataset with status mod.
	mod  *appender
	temp *temp
	// appendOnly is set if the backing file has that flag of chattr(1).
	appendOnly bool
	// write is the whole write that the open takes part in, or nil.
	write *wholeWrite
	// job is the one whose transaction takes the changes, or nil.
	job *atomicjob.Job
	// keeper is set if the versions rule alone covers the open.
	keeper *keeper
	// unruled watches for a crash, if the open is for writing only and no rule would undo it.
	unruled *verdict.Unruled
	// flushed is the last FLUSH that unruled has heard of. It must not hear of one twice.
	flushed atomic.Uint64
	// mark is the one that the file had when it was opened, or nil.
	mark *mark.Mark
	// uploads is set under an upload rule, and uploadBegun at the open's first change.
	uploads     bool
	uploadBegun atomic.Bool
	// closed and leaving are guarded by the node's mu. leaving is set once a closed
	// reader has left it to the others to answer for the file's mappings.
	closed, leaving bool
	// mapping is set, under the same mu, if the hold is kept after the close.
	mapping *mapping
	// These are for a successor, and are guarded by the same mu. released is set once the
	// kernel has reported the close, and swapping is as in writerRecord.
	record   handover.Record
	released bool
	swapping int
}

// takeHold makes a granted request the hold of this open.
func (h *handle) takeHold(from *holdOwner, inode uint64) {
	hold := from.get()
	hold.Watch(h)
	hold.Opened(inode, h.flags)
	if h.flags&fmodeExec != 0 {
		hold.Runs()
	}
	from.transferTo(&h.hold)
}

// Size implements locks.Sizer.
func (h *handle) Size() (int64, error) {
	h.node.mu.Lock()
	defer h.node.mu.Unlock()
	if h.closed {
		return 0, unix.EBADF
	}
	var st unix.Stat_t
	err := unix.Fstat(h.node.guard.fd, &st)
	return st.Size, err
}

// A handleTable gives out the numbers by which the kernel names open files.
type handleTable[H interface {
	*handle | *listing | *controlFile
}] struct {
	last *atomic.Uint64

	mu   sync.Mutex
	open map[uint64]H
}

func (t *handleTable[H]) next() uint64 { return t.last.Add(1) }

func (t *handleTable[H]) put(fh uint64, h H) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[uint64]H{}
	}
	t.open[fh] = h
}

func (t *handleTable[H]) get(fh uint64) H {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[fh]
}

func (t *handleTable[H]) remove(fh uint64) H {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.open, fh)
	return t.open[fh]
}

func (t *handleTable[H]) all() []H {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.open))
}

// handle returns an open file, if its hold still stands.
func (f *fileSystem) handle(fh uint64) (*handle, error) {
	h := f.handles.get(fh)
	if h == nil {
		return nil, unix.EBADF
	}
	return h, h.hold.check()
}

func (f *fileSystem) withHandle(fh uint64, use func(*handle) error) fuse.Status {
	h, err := f.handle(fh)
	if err == nil {
		err = use(h)
	}
	if err == nil { // the daemon may have been frozen in between, and lost the hold
		err = h.hold.check()
	}
	return f.status(err)
}

func (f *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (result fuse.ReadResult, status fuse.Status) {
	status = f.withHandle(in.Fh, func(h *handle) error {
		if h.mod.read() {
			f.save(h)
		}
		n, err := unix.Pread(h.fd, buffer[:in.Size], int64(in.Offset))
		result = fuse.ReadResultData(buffer[:max(n, 0)])
		return err
	})
	return result, status
}

func (f *fileSystem) Write(interrupted <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, status fuse.Status) {
	c := f.call(interrupted, &in.InHeader)
	status = f.withHandle(in.Fh, func(h *handle) error {
		if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 && dropPrivileges(h.fd) {
			f.kernel.ExpireAttributes(in.NodeId)
		}
		// The kernel's idea of the end may be stale. A mapped page has a fixed place.
		flags, from, mapped := 0, int64(in.Offset), in.WriteFlags&fuse.WRITE_CACHE != 0
		appends := in.Flags&unix.O_APPEND != 0 && !mapped
		if h.mod != nil && !appends {
			var err error
			appends, err = f.placeWrite(c, h, from, len(data), mapped)
			if err != nil {
				return err
			}
		}
		if appends {
			flags, from = unix.RWF_APPEND, atEnd
		}
		if h.appendOnly && from != atEnd {
			return unix.EPERM
		}
		if err := f.beforeUpload(h, from); err != nil {
			return err
		}
		defer f.hosts.afterWrite(h)
		if !mapped { // a mapping's pages may come after their writer's death
			h.write.writtenBy(in.Pid)
		}
		err := f.changing(h, from, func() (err error) {
			if appends {
				written, err = f.beforeAppending(c, h, len(data))
			}
			if h.mod != nil {
				f.save(h)
			}
			for err == nil && int(written) < len(data) {
				var n int
				err = f.withRoom(h.uid, func() (err error) {
					n, err = unix.Pwritev2(h.fd, [][]byte{data[written:]}, int64(in.Offset)+int64(written), flags)
					return err
				})
				written += uint32(max(n, 0))
			}
			h.write.stored(h.fd, int(written), err)
			return err
		})
		if written > 0 && !mapped {
			return nil // at worst a short write, whose cause the next one will give
		}
		return err
	})
	return written, status
}

// Flush reports the writes that a network filesystem finds lost only at close. It
// is also where dsfs sees how each writer of a file ends.
func (f *fileSystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if h := f.handles.get(in.Fh); h == nil || !writes(h.flags) {
		return fuse.OK
	}
	return f.withHandle(in.Fh, func(h *handle) (err error) {
		if f.remote {
			err = h.flush()
		}
		if h.unruled != nil && h.flushed.Load() != in.Unique {
			h.unruled.Closed(int(in.Pid), f.shownAs(h.node))
			h.flushed.Store(in.Unique)
			f.save(h)
		} else if h.write != nil {
			err = f.closedBy(h, int(in.Pid), err)
		}
		return err
	})
}

func (h *handle) flush() error {
	fd, err := unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func (f *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.withHandle(in.Fh, func(h *handle) error {
		sync := func() error { return f.sync(h.fd, in) }
		switch {
		case h.unruled != nil:
			defer f.save(h)
			return h.unruled.Sync(sync)
		case h.write != nil:
			return h.write.verdict.Sync(sync)
		}
		return sync()
	})
}

func (f *fileSystem) sync(fd int, in *fuse.FsyncIn) error {
	f.kernel.Yield()
	const dataOnly = 1
	if in.FsyncFlags&dataOnly != 0 {
		return unix.Fdatasync(fd)
	}
	return unix.Fsync(fd)
}

func (f *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return f.withHandle(in.Fh, func(h *handle) error {
		from := int64(in.Offset)
		if in.Mode&^unix.FALLOC_FL_KEEP_SIZE == 0 { // it only adds room
			from = atEnd
		} else if err := h.changeInPlace(); err != nil {
			return err
		}
		return f.changing(h, from, func() error { return f.allocate(h, in) })
	})
}

// allocate is fallocate(2), repeated for as long as versions can give it what it lacks.
func (f *fileSystem) allocate(h *handle, in *fuse.FallocateIn) error {
	taken := func() int64 {
		var st unix.Stat_t
		_ = unix.Fstat(h.fd, &st) // the sum is only an estimate
		return st.Blocks * 512
	}
	// On ext4, a call that fails keeps the blocks that it did get.
	for goal := taken() + int64(in.Length); ; {
		err := store.SpendKeepingMode(h.uid, func() error { return unix.Fallocate(h.fd, in.Mode, int64(in.Offset), int64(in.Length)) })
		if err == nil || !f.madeRoom(err, h.uid, max(goal-taken(), 0)) {
			return err
		}
	}
}

func (f *fileSystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	return f.withHandle(in.Fh, func(h *handle) error {
		offset, err := unix.Seek(h.fd, int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return err
	})
}

// copyStep keeps a long copy killable, and checked against its holds.
const copyStep = 128 << 20

func (f *fileSystem) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (written uint32, status fuse.Status) {
	status = f.withHandle(in.FhOut, func(to *handle) error {
		from, err := f.handle(in.FhIn)
		if err != nil {
			return err
		}
		if to.mod != nil {
			return unix.EXDEV // the kernel then reads and writes
		}
		if err := f.beforeUpload(to, int64(in.OffOut)); err != nil {
			return err
		}
		defer f.hosts.afterWrite(to)
		fromOffset, toOffset := int64(in.OffIn), int64(in.OffOut)
		defer func() {
			if written > 0 { // cat asks for a copy even of an empty file
				to.write.writtenBy(in.Pid)
			}
		}()
		return f.changing(to, toOffset, func() error {
			var n int
			err := f.withRoom(to.uid, func() (err error) {
				n, err = unix.CopyFileRange(from.fd, &fromOffset, to.fd, &toOffset, int(min(in.Len, copyStep)), 0)
				return err
			})
			written = uint32(max(n, 0))
			to.write.stored(to.fd, int(written), err)
			return err
		})
	})
	return written, status
}

func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	if h := f.handles.remove(in.Fh); h != nil {
		f.release(h)
	}
}

func (f *fileSystem) release(h *handle) {
	if h.temp != nil {
		f.Memory.Delete(&h.record)
		f.temps.set(f.nodes.inode(h.node.file), nil)
		h.temp.discard()
		f.descriptors.add(h.uid, -1)
	}
	if !f.awaitUnmap(h) {
		f.finish(h)
	}
}

// finish closes before it releases, so that the next holder finds the data
// written, on any host.
func (f *fileSystem) finish(h *handle) {
	f.hosts.beforeRelease(h)
	f.leaveWrite(h)
	f.leaveMark(h)
	f.rewrites.closed(h)
	f.Memory.Delete(&h.record)
	f.forgetWrite(h.write)
	if original := f.detach(h); original != 0 {
		defer unix.Close(original)
	}
	h.hold.release()
}
