package fusedev

import (
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	notifyInvalidateInode = 2
	notifyInvalidateEntry = 3
)

var native = binary.NativeEndian

// ExpireAttributes makes the kernel ask for a node's attributes again. It takes
// no lock that a caller could hold, so a handler may use it.
func (c *Conn) ExpireAttributes(node uint64) { c.invalidateInode(node, -1) }

// ExpireContent also drops the node's cached pages. It is not for handlers.
func (c *Conn) ExpireContent(node uint64) { c.callMount(func() { c.invalidateInode(node, 0) }) }

func (c *Conn) invalidateInode(node uint64, from int64) {
	body := native.AppendUint64(native.AppendUint64(nil, node), uint64(from))
	c.notify(notifyInvalidateInode, native.AppendUint64(body, 0))
}

// ExpireEntry makes the kernel look a name up again. It takes the directory's
// lock, so it is not for handlers.
func (c *Conn) ExpireEntry(dir uint64, name string) {
	body := native.AppendUint32(native.AppendUint64(nil, dir), uint32(len(name)))
	c.callMount(func() { c.notify(notifyInvalidateEntry, append(native.AppendUint32(body, 0), name+"\x00"...)) })
}

// earlyNotices has those that a successor makes before it serves. They could wait for a
// lock that the kernel holds for a request, so they are put off.
type earlyNotices struct {
	mu      sync.Mutex
	holding bool
	held    []func()
}

// callMount sends a notice that may wait for a request's answer.
func (c *Conn) callMount(notice func()) {
	send, early := func() { c.memory.CallMount(notice) }, &c.notices
	early.mu.Lock()
	holding := early.holding
	if holding {
		early.held = append(early.held, send)
	}
	early.mu.Unlock()
	if !holding {
		send()
	}
}

func (early *earlyNotices) send() {
	early.mu.Lock()
	held := early.held
	early.holding, early.held = false, nil
	early.mu.Unlock()
	for _, send := range held {
		send()
	}
}

func (c *Conn) notify(code uint32, body []byte) {
	head := native.AppendUint32(native.AppendUint32(nil, uint32(outHeaderSize+len(body))), code)
	// This fails only if the kernel has nothing cached.
	_, _ = unix.Write(c.fd, slices.Concat(native.AppendUint64(head, 0), body))
}
