package record

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
)

const rdwSize = 4

// variable records each start with a descriptor word. Data can look like one,
// so the only way to a boundary is through every word before it.
type variable struct {
	in *window
	// least and most bound the length in a descriptor word.
	least, most int
}

func newVariable(in *window, f Format) variable {
	return variable{in: in, least: f.counted(), most: cmp.Or(f.LRecL, maxVariable)}
}

func (v variable) reach(from, target int64) (int64, error) {
	end, _, err := v.walk(from, target, math.MaxInt64)
	return end, err
}

func (v variable) skip(from, n int64) (end, count int64, err error) {
	return v.walk(from, v.in.size, n)
}

// walk passes records until it has reached target or passed n.
func (v variable) walk(from, target, n int64) (end, count int64, err error) {
	uncounted := rdwSize - v.least
	for end = from; end < target && count < n; {
		data := v.in.at(end, rdwSize)
		if len(data) < rdwSize {
			return 0, 0, v.errorf(end, "the file ends inside a descriptor word")
		}
		i, step := 0, 0
		for stop := int(min(int64(len(data)-rdwSize+1), target-end)); i < stop && count < n; count++ {
			word := binary.BigEndian.Uint32(data[i:])
			length := int(word >> 16)
			if uint16(word) != 0 || length < v.least || length > v.most {
				return 0, 0, v.badWord(end+int64(i), word)
			}
			step = length + uncounted
			i += step
		}
		if end += int64(i); end > v.in.size {
			start := end - int64(step)
			return 0, 0, v.errorf(start, "the last record has only %d of its %d bytes", v.in.size-start, step)
		}
	}
	return end, count, nil
}

func (v variable) badWord(off int64, word uint32) error {
	why := fmt.Sprintf("its length %d is over the lrecl, %d", word>>16, v.most)
	if uint16(word) != 0 {
		why = "its last two bytes are not zero"
	} else if int(word>>16) < v.least {
		why = "its length does not cover the word itself"
	}
	return v.errorf(off, "bad descriptor word %08X: %s", word, why)
}

func (v variable) errorf(off int64, format string, args ...any) error {
	other := GnuCOBOL
	if v.least == 0 {
		other = ZOS
	}
	return fmt.Errorf("offset %d: %s; the file is damaged, or needs other attributes, such as 'dsfs alloc --rdw %s'",
		off, fmt.Sprintf(format, args...), other)
}
