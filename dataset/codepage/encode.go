package codepage

import (
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Encode appends text, which must be valid UTF-8, to data. Shifted data starts
// and ends with single bytes.
//
// A letter that is followed by a combining accent, as macOS saves it, becomes one
// character if the page lacks the accent alone.
func (p *Page) Encode(data, text []byte) ([]byte, error) {
	start := encoder{tables: p.tables(), shifts: p.family == shifted, data: data}
	e := start
	if e.add(text) < 0 {
		return e.end(), nil
	}
	// Composing all of it would also replace those kanji that Unicode has twice.
	for e = start; len(text) > 0; {
		n, before := norm.NFC.NextBoundary(text, true), e
		if e.add(text[:n]) >= 0 {
			e = before
			if lacking := e.add(norm.NFC.Bytes(text[:n])); lacking >= 0 {
				return nil, fmt.Errorf("code page %s lacks the character %#U", p.name, lacking)
			}
		}
		text = text[n:]
	}
	return e.end(), nil
}

type encoder struct {
	*tables
	data []byte
	// shifts says that the page has shift bytes, and out that the last was a shift-out.
	shifts, out bool
}

// add returns the first character that the page lacks, or -1.
func (e *encoder) add(text []byte) (lacking rune) {
	for len(text) > 0 {
		if b := text[0]; b < utf8.RuneSelf && e.asciiCodes[b] >= 0 && !e.out {
			e.data, text = append(e.data, byte(e.asciiCodes[b])), text[1:]
			continue
		}
		r, size := utf8.DecodeRune(text)
		c, known := e.codes[r]
		if len(e.pairs) > 0 {
			next, nextSize := utf8.DecodeRune(text[size:])
			if pair, ok := e.pairs[[2]rune{r, next}]; ok {
				c, known, size = pair, true, size+nextSize
			}
		}
		if !known {
			return r
		}
		e.put(c)
		text = text[size:]
	}
	return -1
}

func (e *encoder) put(c code) {
	if c <= 0xFF {
		e.data = append(e.end(), byte(c))
		return
	}
	if e.shifts && !e.out {
		e.data, e.out = append(e.data, shiftOut), true
	}
	e.data = append(e.data, byte(c>>8), byte(c))
}

// end shifts back to single bytes, and returns the data.
func (e *encoder) end() []byte {
	if e.out {
		e.data, e.out = append(e.data, shiftIn), false
	}
	return e.data
}
