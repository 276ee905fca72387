package fusedev

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

const (
	ioctlBackingOpen  = 0x4010e501
	ioctlBackingClose = 0x4004e502
	// unrecordedBackings is more ids than can be given out at once, and so be in no record yet.
	unrecordedBackings = 64
)

// backings has a record of each passthrough id, so that a successor can close those
// that no open uses. Each keeps a file open.
type backings struct {
	mu   sync.Mutex
	byID map[int32]*handover.Record
}

type backingRecord struct{ ID int32 }

func (backingRecord) RecordKind() handover.Kind { return "back" }

func (b *backings) put(id int32, r *handover.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byID == nil {
		b.byID = map[int32]*handover.Record{}
	}
	b.byID[id] = r
}

func (b *backings) take(id int32) *handover.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer delete(b.byID, id)
	return b.byID[id]
}

// OpenBacking registers a file for passthrough, and returns its id. The kernel
// keeps fd's open file until the id is closed and no open uses it.
func (c *Conn) OpenBacking(fd int) (int32, error) {
	arg := struct {
		fd int32
		_  [3]uint32
	}{fd: int32(fd)}
	id, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.fd), ioctlBackingOpen, uintptr(unsafe.Pointer(&arg)))
	if errno != 0 {
		return 0, errno
	}
	r := new(handover.Record)
	c.memory.Save(r, backingRecord{int32(id)})
	c.memory.Shared().LastBacking.Store(int64(id))
	c.backings.put(int32(id), r)
	return int32(id), nil
}

// CloseBacking undoes OpenBacking.
func (c *Conn) CloseBacking(id int32) {
	r := c.backings.take(id)
	_ = unix.IoctlSetPointerInt(c.fd, ioctlBackingClose, int(id)) // it fails only if the mount or the id has gone
	c.memory.Delete(r)
}

// KeepBackings closes the ids that the last daemon left, but for those in use.
func (c *Conn) KeepBackings(inUse map[int32]bool) error {
	records, err := handover.Load[backingRecord](c.memory)
	var ids []int32
	for _, r := range records {
		c.backings.put(r.Value.ID, &r.Record)
		ids = append(ids, r.Value.ID)
	}
	last := int32(c.memory.Shared().LastBacking.Load())
	for step := int32(-unrecordedBackings); step <= unrecordedBackings; step++ { // the kernel gives them out in turn
		ids = append(ids, last+step)
	}
	for _, id := range ids {
		if !inUse[id] && id > 0 {
			c.CloseBacking(id)
		}
	}
	return err
}
