package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
)

// truncate serves ftruncate(2) and truncate(2).
func (f *fileSystem) truncate(c call, in *fuse.SetAttrIn, size int64) error {
	if fh, ok := in.GetFh(); ok {
		h, err := f.handle(fh)
		if err != nil {
			return err
		}
		return f.resize(h, size)
	}
	op, err := f.onNode(c, in.NodeId)
	if err != nil {
		return err
	}
	op.waitsAt = []*node{op.node}
	if op.at.dir != nil {
		op.waitsAt = append(op.waitsAt, op.at.dir)
	}
	op.plan = func() (locks.Request, error) {
		return locks.Request{Kind: locks.FileCall, Claims: f.claimNode(op, enq.Exclusive), Writes: true}, nil
	}
	op.node.truncatedBy(c.caller.TID)
	// Cutting a large file is slow, so it is done once the name is unlocked.
	h := handle{node: op.node}
	op.act = func() (outcome, error) {
		h.write = nil
		var st unix.Stat_t
		fd, result, err := f.openNode(op, unix.O_WRONLY, &st)
		if fd < 0 {
			return result, err
		}
		if result, err := f.checkSurvivor(op.node, fd, f.claimNode(op, enq.Exclusive)); result != done {
			_ = unix.Close(fd)
			return result, err
		}
		if w := op.node.currentWrite(); w != nil && !w.hasEnded() {
			op.awaited, h.write = w, w
			if w.closing.Load() {
				_ = unix.Close(fd)
				return writeIsEnding, nil
			}
		}
		h.fd, h.flags = fd, unix.O_WRONLY
		if err := f.joinJob(op, &h, &st); err != nil {
			_ = unix.Close(fd)
			return done, err
		}
		h.keeper = f.newKeeper(op, &h, &st)
		f.noteUse(op, activity.Append, op.at)
		op.hold.transferTo(&h.hold)
		return done, nil
	}
	if err := f.run(op); err != nil {
		return err
	}
	defer h.hold.release()
	// The next holder may get in before the kernel has had the answer.
	defer f.kernel.ExpireAttributes(in.NodeId)
	defer op.node.truncatedBy(c.caller.TID)
	defer unix.Close(h.fd)
	return f.resize(&h, size)
}

// resize sets the size of an open file.
func (f *fileSystem) resize(h *handle, size int64) error {
	if err := h.hold.check(); err != nil {
		return err
	}
	if h.mod != nil {
		if size == 0 { // O_TRUNC, or its like in 'sort -o'
			return nil
		}
		return unix.EPERM // the program means an offset in its own output
	}
	if err := f.beforeUpload(h, size); err != nil {
		return err
	}
	cut := func() error { return unix.Ftruncate(h.fd, size) }
	if size == 0 {
		before := h.node.backingFile()
		f.emptied(h)
		if h.keeper != nil || h.write != nil || h.job != nil {
			// The old content must be copied if another open has it, as that of 'sort -o' just did.
			f.settleOthers(h.node, 1)
		}
		setAside := f.keepBeforeEmptying
		if h.write != nil {
			setAside = f.emptyByReplacing
		} else if h.job != nil {
			setAside = f.emptyInJob
		}
		if err := setAside(h); err != nil {
			return err
		}
		// Its replacement is empty. Once cut, ext4 would write it out alone at its close.
		if h.write != nil && h.node.backingFile() != before {
			cut = func() error { return nil }
		}
	}
	return f.changing(h, size, cut)
}
