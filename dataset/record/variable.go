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
	in     *window
	format Format
	// least and most bound the length in a descriptor word.
	least, most int
	// quiet leaves the advice out of errors. Finding advice tries other formats.
	quiet bool
}

func newVariable(in *window, f Format) layout { return variableIn(in, f).layout() }

func variableIn(in *window, f Format) variable {
	return variable{in: in, format: f, least: f.counted(), most: cmp.Or(f.LRecL, maxVariable)}
}

func (v variable) layout() layout {
	if v.format.BDW {
		return blocked{v}
	}
	return v
}

func (v variable) reach(from, target int64) (int64, error) {
	end, _, err := v.walk(from, target, v.in.size, math.MaxInt64)
	return end, err
}

func (v variable) skip(from, n int64) (end, count int64, err error) {
	return v.walk(from, v.in.size, v.in.size, n)
}

// walk passes records until it has reached target or passed n. None may run past
// limit, which is the end of the file or of the block.
func (v *variable) walk(from, target, limit, n int64) (end, count int64, err error) {
	uncounted := rdwSize - v.least
	for end = from; end < target && count < n; {
		data := v.in.at(end, rdwSize)
		data = data[:min(int64(len(data)), limit-end)]
		if len(data) < rdwSize {
			return 0, 0, v.damage(end, "the %s ends inside a descriptor word", v.container())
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
		end += int64(i)
		if end > limit {
			start := end - int64(step)
			return 0, 0, v.damage(start, "the last record has only %d of its %d bytes in the %s", limit-start, step, v.container())
		}
	}
	return end, count, nil
}

func (v variable) container() string {
	if v.format.BDW {
		return "block"
	}
	return "file"
}

func (v variable) badWord(off int64, word uint32) error {
	why := fmt.Sprintf("its length %d is over the lrecl, %d", word>>16, v.most)
	switch flags := uint16(word); {
	case flags == 0x100 || flags == 0x200 || flags == 0x300: // a first, last or middle segment
		return damage(off, "bad descriptor word %08X: it marks a segment of a spanned record (recfm VS or VBS), "+
			"which dsfs does not read; copy the dataset to recfm VB before you transfer it", word)
	case flags != 0:
		why = "its last two bytes are not zero"
	case int(word>>16) < v.least:
		why = "its length does not cover the word itself"
	}
	return v.damage(off, "bad descriptor word %08X: %s", word, why)
}

// damage adds the attributes to try, if the start of the file suggests any.
func (v variable) damage(off int64, format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	if v.quiet {
		return damage(off, "%s", what)
	}
	own := Format{RecFM: VB, RDW: v.format.RDW, BDW: v.format.BDW}
	for _, other := range []struct {
		format Format
		flags  string
	}{
		{Format{RecFM: VB, BDW: true}, "--rdw zos --bdw"},
		{Format{RecFM: VB}, "--rdw zos --bdw=false"},
		{Format{RecFM: VB, RDW: GnuCOBOL}, "--rdw gnucobol --bdw=false"},
	} {
		if !startsAs(v.in.r, v.in.size, other.format) {
			continue
		}
		if other.format.Agrees(own) {
			break
		}
		return damage(off, "%s; the file is damaged, or needs other attributes, such as 'dsfs alloc %s'", what, other.flags)
	}
	return damage(off, "%s; the file is damaged, or its attributes are wrong", what)
}
