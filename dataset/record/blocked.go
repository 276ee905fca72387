package record

import (
	"encoding/binary"
	"io"
	"math"
)

const (
	// maxBlock is the longest block that z/OS keeps on a disk.
	maxBlock = 32760
	// extendedBDW marks a block descriptor word whose other 31 bits are all length.
	extendedBDW = 1 << 31
)

// blocked records are variable records in blocks. A block starts with a
// descriptor word of its own. Only the end of a block is a boundary, so that
// every range is itself a blocked dataset.
type blocked struct{ variable }

func (b blocked) reach(from, target int64) (end int64, err error) {
	for end = from; end < target && err == nil; {
		end, _, err = b.block(end)
	}
	return end, err
}

func (b blocked) skip(from, n int64) (end, count int64, err error) {
	for end = from; end < b.in.size && count < n; {
		next, records, err := b.block(end)
		if err != nil {
			return 0, 0, err
		}
		count += records
		if count > n {
			return 0, 0, damage(end, "record %d is not the last of its block, so the file cannot be cut after it", n)
		}
		end = next
	}
	return end, count, nil
}

// block passes the block at start, and counts its records.
func (b blocked) block(start int64) (end, count int64, err error) {
	end, err = b.blockEnd(start)
	if err != nil {
		return 0, 0, err
	}
	return b.walk(start+rdwSize, end, end, math.MaxInt64)
}

// blockEnd reads the block descriptor word at start.
func (v variable) blockEnd(start int64) (int64, error) {
	data := v.in.at(start, rdwSize)
	if len(data) < rdwSize {
		return 0, v.damage(start, "the file ends inside a block descriptor word")
	}
	word := binary.BigEndian.Uint32(data)
	length := int64(word >> 16)
	if word&extendedBDW != 0 {
		length = int64(word &^ extendedBDW)
	} else if uint16(word) != 0 {
		return 0, v.damage(start, "bad block descriptor word %08X: its last two bytes are not zero", word)
	}
	switch {
	case length < 2*rdwSize:
		return 0, v.damage(start, "bad block descriptor word %08X: its length leaves no room for a record", word)
	case length > v.in.size-start:
		return 0, v.damage(start, "the last block has only %d of its %d bytes", v.in.size-start, length)
	}
	return start + length, nil
}

// appendBlock appends records to dst as one block.
func appendBlock(dst, records []byte) []byte {
	word := uint32(len(records) + rdwSize)
	if word > maxBlock {
		word |= extendedBDW
	} else {
		word <<= 16
	}
	return append(binary.BigEndian.AppendUint32(dst, word), records...)
}

// startsAs reports whether the start of r is well formed in a variable format.
func startsAs(r io.ReaderAt, size int64, f Format) bool {
	const sample = 64 << 10
	v := variableIn(&window{r: r, size: size}, f)
	v.quiet = true
	end, err := v.layout().reach(0, min(size, sample))
	return end > 0 && err == nil
}
