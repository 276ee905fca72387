package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/locks"
)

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
	// Cutting a large file is slow, so it is done once the name is unlocked.
	h := handle{node: op.node}
	op.act = func() (outcome, error) {
		var st unix.Stat_t
		fd, result, err := f.openNode(op, unix.O_WRONLY, &st)
		if fd < 0 {
			return result, err
		}
		if result, err := f.checkSurvivor(op.node, fd, f.claimNode(op, enq.Exclusive)); result != done {
			_ = unix.Close(fd)
			return result, err
		}
		h.fd = fd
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
	return h.truncate(size)
}
