package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
	"unicode/utf8"

	"dsfs/dataset/codepage"
	"dsfs/internal/common/fault"
)

// An Encoder turns lines of UTF-8 into records, and is the reverse of a Decoder.
// Lines may end in LF or CRLF, the first may have a byte-order mark, and the last
// need not end.
type Encoder struct {
	format Format
	page   *codepage.Page // nil for UTF-8
	// space pads fixed records, and newline ends those of a text dataset.
	space, newline byte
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
	e := &Encoder{format: f, page: f.CodePage.Page(), space: f.CodePage.Space(), newline: f.CodePage.Newline(), most: MaxLine}
	if f.CodePage.EndsLine(last) {
		e.newline = last
	}
	switch {
	case f.Fixed():
		e.most = f.LRecL
	case f.RDW == GnuCOBOL:
		e.most = cmp.Or(f.LRecL, maxVariable)
	case f.Variable():
		e.most = cmp.Or(f.LRecL, maxZOS) - rdwSize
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
		} else {
			err = e.checkPartial()
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return dst, text, nil
}

// checkPartial refuses a line that has not ended, if no more text could mend it.
// It may be the last, and a shell does not look for an error from close(2).
func (e *Encoder) checkPartial() error {
	const (
		// Converting a longer line again at each write would take too long.
		convertible = 256 << 10
		// No byte of a record comes from more text than a letter with two accents.
		textPerByte = 6
	)
	line := bytes.TrimSuffix(withoutPartialRune(e.partial), []byte{'\r'})
	if e.lines == 0 {
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
	}
	length := len(line)
	switch {
	case length > convertible && e.page != nil:
		length /= textPerByte
	case length > convertible:
	case e.lines == 0 && bytes.ContainsRune(bytes.TrimRight(line, "\r"), '\r'):
		return errBareReturns
	default:
		data, err := e.appendData(nil, line, e.lines+1)
		if err != nil {
			return err
		}
		length = len(data)
	}
	if length > e.most {
		return e.tooLong(e.lines + 1)
	}
	return nil
}

var errBareReturns = refuse(1, syscall.EILSEQ, `the lines end in bare carriage returns; convert them with tr '\r' '\n'`)

// withoutPartialRune drops the start of a character from the end of text.
func withoutPartialRune(text []byte) []byte {
	for i := len(text) - 1; i >= max(len(text)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return text[:i]
		}
	}
	return text
}

// Tail returns the bytes that complete the dataset if the text ends here. The
// Encoder stays as it was, so more text may yet take their place.
func (e *Encoder) Tail() (tail []byte, err error) {
	end := *e
	end.block = slices.Clone(e.block)
	if e.lines == 0 && bytes.ContainsRune(bytes.TrimSuffix(e.partial, []byte{'\r'}), '\r') {
		return nil, errBareReturns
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
	dst, err = e.appendData(dst, line, e.lines)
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
			dst = append(dst, e.space)
		}
	case e.page.EBCDIC() && bytes.IndexByte(dst[data:], ebcdicNL) >= 0:
		return nil, refuse(e.lines, syscall.EILSEQ, "it has U+0085, which ends a line in EBCDIC")
	default:
		dst = append(dst, e.newline)
	}
	return dst, nil
}

func (e *Encoder) appendData(dst, line []byte, record int64) ([]byte, error) {
	if !utf8.Valid(line) {
		return nil, refuse(record, syscall.EILSEQ, "the line is not UTF-8; convert the text with iconv")
	}
	if e.page == nil {
		return append(dst, line...), nil
	}
	dst, err := e.page.Encode(dst, line)
	if err != nil {
		return nil, refuse(record, syscall.EILSEQ, err.Error())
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

// Progress is how far an Encoder has come.
type Progress struct {
	// Lines is how many have been converted.
	Lines int64
	// Partial is a line that has not ended, and Block the records of a block that is not full.
	Partial, Block []byte
}

// Progress returns a copy of what the Encoder remembers of the text so far.
func (e *Encoder) Progress() Progress {
	return Progress{e.lines, bytes.Clone(e.partial), bytes.Clone(e.block)}
}

// Resume makes a new Encoder go on from where another of the same format had come to.
func (e *Encoder) Resume(p Progress) {
	e.lines, e.partial, e.block = p.Lines, bytes.Clone(p.Partial), bytes.Clone(p.Block)
}
