package fusedev

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Header starts every request, as fuse_in_header of <linux/fuse.h>.
type Header struct {
	Length, Opcode uint32
	Unique, Node   uint64
	UID, GID, TID  uint32
	_              uint32
}

const headerSize = int(unsafe.Sizeof(Header{}))

// outHeaderSize is that of fuse_out_header, which starts every reply and notice.
const outHeaderSize = 16

// The opcodes that are told apart before a request is decoded.
const (
	OpLookup    = 1
	OpOpen      = 14
	OpInit      = 26
	OpRead      = 15
	OpRelease   = 18
	OpInterrupt = 36
	OpSyncfs    = 50

	opForget      = 2
	opBatchForget = 42
	opWrite       = 16
	opReleasedir  = 29
	opReadlink    = 5
	opGetxattr    = 22
	opListxattr   = 23
	opReaddir     = 28
	opIoctl       = 39
	opReaddirPlus = 44
)

// HeaderOf returns the header of a request.
func HeaderOf(in []byte) *Header { return (*Header)(unsafe.Pointer(&in[0])) }

// MayBeAsynchronous reports whether the thread may have gone on without waiting for the answer.
func (h *Header) MayBeAsynchronous() bool {
	return h.Opcode == OpRelease || h.Opcode == opReleasedir || h.Opcode == OpRead || h.Opcode == opWrite
}

// Interrupted returns the request that an INTERRUPT is about.
func Interrupted(in []byte) uint64 { return binary.NativeEndian.Uint64(in[headerSize:]) }

// Released returns the handle that a RELEASE is about.
func Released(in []byte) uint64 { return binary.NativeEndian.Uint64(in[headerSize:]) }

// replySize returns how much data the reply to a request may carry.
func replySize(h *Header, in []byte) int {
	field := func(offset int) int { return int(binary.NativeEndian.Uint32(in[headerSize+offset:])) }
	switch h.Opcode {
	case OpRead, opReaddir, opReaddirPlus:
		return field(16)
	case opGetxattr, opListxattr:
		return field(0)
	case opIoctl:
		return field(28)
	case opReadlink:
		return unix.PathMax
	}
	return 0
}

const (
	// smallRequest has room for the names of a rename.
	smallRequest = 4096
	// headroom is what a buffer has beyond its data, for any fixed part.
	headroom = 512
)

// buffers has a pool for each power of two.
var buffers [32]sync.Pool

func getBuffer(data int) *[]byte {
	class := bits.Len(uint(max(data, 1) - 1))
	if b, ok := buffers[class].Get().(*[]byte); ok {
		return b
	}
	b := make([]byte, 1<<class+headroom)
	return &b
}

func putBuffer(b *[]byte) { buffers[bits.Len(uint(len(*b)-headroom-1))].Put(b) }
