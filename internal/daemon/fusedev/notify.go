package fusedev

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	notifyInvalidateInode = 2
	notifyInvalidateEntry = 3

	ioctlBackingOpen  = 0x4010e501
	ioctlBackingClose = 0x4004e502
)

var native = binary.NativeEndian

// ExpireAttributes makes the kernel ask for a node's attributes again. It takes
// no lock that a caller could hold, so a handler may use it.
func (c *Conn) ExpireAttributes(node uint64) { c.invalidateInode(node, -1) }

// ExpireContent also drops the node's cached pages. It is not for handlers.
func (c *Conn) ExpireContent(node uint64) { c.invalidateInode(node, 0) }

func (c *Conn) invalidateInode(node uint64, from int64) {
	body := native.AppendUint64(native.AppendUint64(nil, node), uint64(from))
	c.notify(notifyInvalidateInode, native.AppendUint64(body, 0))
}

// ExpireEntry makes the kernel look a name up again. It takes the directory's
// lock, so it is not for handlers.
func (c *Conn) ExpireEntry(dir uint64, name string) {
	body := native.AppendUint32(native.AppendUint64(nil, dir), uint32(len(name)))
	c.notify(notifyInvalidateEntry, append(native.AppendUint32(body, 0), name+"\x00"...))
}

func (c *Conn) notify(code uint32, body []byte) {
	const outHeaderSize = 16
	head := native.AppendUint32(native.AppendUint32(nil, uint32(outHeaderSize+len(body))), code)
	// This fails only if the kernel has nothing cached.
	_, _ = unix.Write(c.fd, slices.Concat(native.AppendUint64(head, 0), body))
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
	return int32(id), nil
}

// CloseBacking undoes OpenBacking.
func (c *Conn) CloseBacking(id int32) {
	_ = unix.IoctlSetPointerInt(c.fd, ioctlBackingClose, int(id)) // it fails only once the mount has gone
}
