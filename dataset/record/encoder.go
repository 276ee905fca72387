package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"dsfs/internal/common/fault"
)

// An Encoder turns lines of UTF-8 into records, and is the reverse of a Decoder.
// Lines may end in LF or CRLF, the first may have a byte-order mark, and the last
// need not end.
type Encoder struct {
	format  Format
	charmap *charmap.Charmap // nil for UTF-8
	// ascii has the byte for each ASCII character.
	ascii [utf8.RuneSelf]byte
	// newline ends the records of a text dataset.
	newline byte
	// most is how many bytes of data fit a record.
	most int

	// lines is how many have been converted.
	lines int64
	// partial is a line that has not ended, and block the records of a block that is not full.
	partial, block []byte
}

// NewEncoder returns an Encoder for a dataset whose last byte, if it has any, is
// last. EBCDIC text keeps the kind of line end that it has there.
func NewEncoder(f Format, last byte) (*Encoder, error) {
	if err := f.checkConvertible(); err != nil {
		return nil, err
	}
	e := &Encoder{format: f, charmap: f.CodePage.charmap(), newline: f.CodePage.Newline(), most: MaxLine}
	for char := range e.ascii {
		e.ascii[char] = f.CodePage.ascii(byte(char))
	}
	if f.CodePage.EndsLine(last) {
		e.newline = last
	}
	if f.Fixed() {
		e.most = f.LRecL
	} else if f.Variable() {
		e.most = cmp.Or(f.LRecL, maxVariable) - f.counted()
	}
	return e, nil
}

// Encode converts text until it has appended at least limit bytes to dst, and
// returns the text that is left. After an error the Encoder is of no more use.
func (e *Encoder) Encode(dst, text []byte, limit int) (out, rest []byte, err error) {
	for limit += len(dst); len(text) > 0 && len(dst) < limit; {
		line, rest, ended := bytes.Cut(text, []byte{'\n'})
		if len(e.partial) > 0 || !ended {
			e.partial = append(e.partial, line...)
			line = e.partial
		}
		text = rest
		if ended {
			dst, err = e.appendRecord(dst, line)
			e.partial = e.partial[:0]
		} else if len(line) > e.longestLine() {
			err = e.tooLong(e.lines + 1)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return dst, text, nil
}

// longestLine returns a length in UTF-8 that no line that fits can pass.
func (e *Encoder) longestLine() int {
	const framing = len(byteOrderMark + "\r")
	if e.charmap == nil {
		return e.most + framing
	}
	return 3*e.most + framing
}

// Tail returns the bytes that complete the dataset if the text ends here. The
// Encoder stays as it was, so more text may yet take their place.
func (e *Encoder) Tail() (tail []byte, err error) {
	end := *e
	end.block = slices.Clone(e.block)
	if e.lines == 0 && bytes.ContainsRune(bytes.TrimSuffix(e.partial, []byte{'\r'}), '\r') {
		return nil, refuse(1, syscall.EILSEQ, `the lines end in bare carriage returns; convert them with tr '\r' '\n'`)
	}
	if len(e.partial) > 0 && (e.lines > 0 || string(e.partial) != byteOrderMark) {
		tail, err = end.appendRecord(nil, e.partial)
		if err != nil {
			return nil, err
		}
	}
	return end.endBlock(tail), nil
}

func (e *Encoder) appendRecord(dst, line []byte) (_ []byte, err error) {
	e.lines++
	if e.lines == 1 {
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	line = bytes.TrimSuffix(line, []byte{'\r'})
	if bytes.HasSuffix(line, []byte{'\r'}) {
		return nil, refuse(e.lines, syscall.EILSEQ, "it ends with two carriage returns, and so could not be read back")
	}
	start, variable := len(dst), e.format.Variable()
	if variable {
		dst = append(dst, make([]byte, rdwSize)...)
	}
	data := len(dst)
	dst, err = e.appendData(dst, line)
	if err != nil {
		return nil, err
	}
	switch length := len(dst) - data; {
	case length > e.most:
		return nil, e.tooLong(e.lines)
	case variable:
		binary.BigEndian.PutUint16(dst[start:], uint16(length+e.format.counted()))
		if e.format.BDW {
			dst = e.addToBlock(dst, start)
		}
	case e.format.Fixed():
		for range e.most - length {
			dst = append(dst, e.ascii[' '])
		}
	case e.ascii['\n'] == ebcdicLF && bytes.IndexByte(dst[data:], ebcdicNL) >= 0:
		return nil, refuse(e.lines, syscall.EILSEQ, "it has U+0085, which ends a line in EBCDIC")
	default:
		dst = append(dst, e.newline)
	}
	return dst, nil
}

func (e *Encoder) appendData(dst, line []byte) ([]byte, error) {
	if !utf8.Valid(line) {
		return nil, refuse(e.lines, syscall.EILSEQ, "the line is not UTF-8; convert the text with iconv")
	}
	if e.charmap == nil {
		return append(dst, line...), nil
	}
	for _, r := range string(line) {
		if r < utf8.RuneSelf {
			dst = append(dst, e.ascii[r])
		} else if b, ok := e.charmap.EncodeRune(r); ok && r != utf8.RuneError {
			dst = append(dst, b)
		} else {
			return nil, refuse(e.lines, syscall.EILSEQ, fmt.Sprintf("code page %s lacks the character %#U", e.format.CodePage, r))
		}
	}
	return dst, nil
}

// addToBlock moves the record at dst[start:] into the block, and leaves in its
// place the block that it did not fit, if any. Recfm V has one record a block.
func (e *Encoder) addToBlock(dst []byte, start int) []byte {
	held := len(e.block)
	e.block, dst = append(e.block, dst[start:]...), dst[:start]
	if held > 0 && (e.format.RecFM == V || rdwSize+len(e.block) > maxBlock) {
		dst = appendBlock(dst, e.block[:held])
		e.block = slices.Delete(e.block, 0, held)
	}
	return dst
}

func (e *Encoder) endBlock(dst []byte) []byte {
	if len(e.block) == 0 {
		return dst
	}
	return appendBlock(dst, e.block)
}

func (e *Encoder) tooLong(record int64) error {
	return refuse(record, syscall.EMSGSIZE, fmt.Sprintf("the line is longer than the %d bytes that a record holds", e.most))
}

func refuse(record int64, errno syscall.Errno, why string) error {
	return fault.New(errno, fmt.Sprintf("record %d: %s", record, why))
}
