package handover

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// After the header, the memory is a row of cells. A cell keeps its size for ever, so a
// successor can walk the row. It counts only if the commit that gave birth to it is
// complete, and the one that ended it is not. So one store completes any commit.

const (
	// grain is the unit of a cell's place and size.
	grain = 32
	// classes is how many sizes there are: 64 bytes, 96, 128, 192 and so on, to 128 MiB.
	classes    = 43
	lengthBits = 26
	cellHeader = int(unsafe.Sizeof(cell{}))
	// MaxSize is the most that a record may hold.
	MaxSize = 1<<lengthBits - 1
	// largeCell is the size from which a free cell gives its pages back. Up to spareCell,
	// one of each size does not, since each read of a long stream needs another.
	largeCell, spareCell = 64 << 10, 2 << 20
)

type cell struct {
	// born and died number commits, or are 0.
	born, died atomic.Uint64
	// shape has the class in its top bits, and the length of the content below.
	shape atomic.Uint32
	kind  [4]byte
}

func sizeOf(class int) int { return (64 + 32*(class&1)) << (class >> 1) }

func classFor(length int) int {
	size := max(length+cellHeader, 64)
	class := 2 * (bits.Len(uint(size)) - 7)
	for sizeOf(class) < size {
		class++
	}
	return class
}

func (c *cell) class() int  { return int(c.shape.Load() >> lengthBits) }
func (c *cell) length() int { return int(c.shape.Load() & MaxSize) }

func (m *Memory) cell(at uint32) *cell { return (*cell)(unsafe.Pointer(&m.bytes[int(at)*grain])) }

func (m *Memory) content(at uint32) []byte {
	start := int(at)*grain + cellHeader
	end := start + m.cell(at).length()
	return m.bytes[start:end:end]
}

// allocate returns a cell that does not count yet, or 0. The caller has m.mu.
func (m *Memory) allocate(kind Kind, length int) (at uint32) {
	if length > MaxSize {
		m.overflow()
		return 0
	}
	class := classFor(length)
	end := m.header.end.Load()
	if free := m.free[class]; len(free) > 0 {
		at, m.free[class] = free[len(free)-1], free[:len(free)-1]
	} else if end+uint64(sizeOf(class)) <= reserved {
		at, end = uint32(end/grain), end+uint64(sizeOf(class))
	} else {
		m.overflow()
		return 0
	}
	c := m.cell(at)
	c.shape.Store(uint32(class<<lengthBits | length))
	c.kind = kind.code()
	m.header.end.Store(end)
	return at
}

func (m *Memory) overflow() {
	if m.header.overflowed.Swap(1) == 0 && m.OnOverflow != nil {
		go m.OnOverflow()
	}
}

// release frees a cell that no longer counts. The caller has m.mu.
func (m *Memory) release(at uint32) {
	c := m.cell(at)
	c.born.Store(0)
	c.died.Store(0)
	m.free[c.class()] = append(m.free[c.class()], at)
	free := m.free[c.class()]
	if size := sizeOf(c.class()); size > spareCell {
		m.giveBack(at, size)
	} else if size >= largeCell && len(free) > 1 { // the last to be freed is the next to be used
		m.giveBack(free[len(free)-2], size)
	}
}

// giveBack frees the pages of a cell's content.
func (m *Memory) giveBack(at uint32, size int) {
	start, page := int(at)*grain, unix.Getpagesize()
	_ = unix.Madvise(m.bytes[(start+cellHeader+page-1)/page*page:(start+size)/page*page], unix.MADV_REMOVE) // or else they stay in use
}

// Recover finds the records that count, and takes back the commit that the last daemon
// died in. Call it once, when that daemon can change nothing more.
func (m *Memory) Recover() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inherited = map[Kind][]uint32{}
	committed := m.header.committed.Load()
	for offset := uint64(headerSize); offset < m.header.end.Load(); {
		at := uint32(offset / grain)
		c := m.cell(at)
		offset += uint64(sizeOf(c.class()))
		born, died := c.born.Load(), c.died.Load()
		if born == 0 || born > committed || died != 0 && died <= committed {
			m.release(at)
			continue
		}
		c.died.Store(0)
		kind := Kind(c.kind[:])
		m.inherited[kind] = append(m.inherited[kind], at)
	}
}
