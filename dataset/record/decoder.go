package record

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"syscall"
	"unicode/utf8"

	"dsfs/internal/common/fault"
)

const (
	// chunkSize is how much text a Decoder makes at a time.
	chunkSize = 128 << 10
	// markGap is the most text that a Decoder must make again to seek back.
	markGap = 1 << 20
)

// A Decoder reads a dataset as lines of UTF-8, one for each record, without the
// padding of fixed records. It is not safe for concurrent use.
type Decoder struct {
	in      *scanner
	fixed   bool
	page    CodePage
	pad     byte
	letters *letters // nil for UTF-8

	// text is the chunk from start to end, and previous the start of the one before.
	text                 []byte
	previous, start, end mark
	// marks has places to resume from, in order.
	marks []mark
}

// A mark is the start of a line, in the text and in the dataset.
type mark struct {
	offset int64
	position
}

// NewDecoder returns a Decoder for the first size bytes of r.
func NewDecoder(r io.ReaderAt, size int64, f Format) (*Decoder, error) {
	if err := f.checkConvertible(); err != nil {
		return nil, err
	}
	if err := NoticeBlocks(r, size, f); err != nil {
		return nil, fault.New(syscall.EBADMSG, err.Error())
	}
	return &Decoder{
		in: newScanner(r, size, f), fixed: f.Fixed(), page: f.CodePage, pad: f.CodePage.ascii(' '),
		letters: lettersOf(f.CodePage), marks: []mark{{}},
	}, nil
}

// ReadAt implements io.ReaderAt. It gives all the lines ahead of a record that
// cannot be one, and then an error with that record's number.
func (d *Decoder) ReadAt(p []byte, off int64) (n int, err error) {
	for n < len(p) {
		at := off + int64(n)
		if at >= d.start.offset && at < d.end.offset {
			n += copy(p[n:], d.text[at-d.start.offset:])
			continue
		}
		if err := d.convert(d.markBefore(at)); len(d.text) == 0 {
			return n, err
		}
	}
	return n, nil
}

// markBefore returns the last known mark that is not past an offset in the text.
func (d *Decoder) markBefore(offset int64) mark {
	best := d.marks[sort.Search(len(d.marks), func(i int) bool { return d.marks[i].offset > offset })-1]
	for _, m := range [...]mark{d.previous, d.end} {
		if m.offset <= offset && m.offset > best.offset {
			best = m
		}
	}
	return best
}

// convert makes the chunk that starts at from, as far as it can.
func (d *Decoder) convert(from mark) error {
	if from.offset >= d.marks[len(d.marks)-1].offset+markGap {
		d.marks = append(d.marks, from)
	}
	d.previous, d.start, d.end, d.text = d.start, from, from, d.text[:0]
	for d.in.position = from.position; len(d.text) < chunkSize; {
		data, err := d.in.next()
		if err == io.EOF {
			return err
		} else if err != nil {
			return fmt.Errorf("record %d: %w", d.end.records+1, err)
		}
		text, err := d.appendLine(d.text, data)
		if err != nil {
			return fault.New(syscall.EILSEQ, fmt.Sprintf("record %d cannot be a line: %v", d.in.records, err))
		}
		d.text, d.end = text, mark{from.offset + int64(len(text)), d.in.position}
	}
	return nil
}

// appendLine refuses a record that an Encoder would not get back from its line.
func (d *Decoder) appendLine(text, data []byte) ([]byte, error) {
	if d.fixed {
		data = trimPadding(data, d.pad)
	}
	start := len(text)
	if d.letters != nil {
		var bad int
		text, bad = d.letters.decode(text, data)
		if bad >= 0 {
			return nil, fmt.Errorf("its byte %d is %02X, which is no character of code page %s", bad+1, data[bad], d.page)
		}
	} else {
		text = append(text, data...)
		if !utf8.Valid(data) {
			return nil, errors.New("it is not UTF-8; if it is text, name its code page with 'dsfs alloc --codepage'")
		}
	}
	switch line := text[start:]; {
	case bytes.IndexByte(line, '\n') >= 0:
		return nil, errors.New("it has a line feed in it, as a packed or binary field may")
	case len(line) > 0 && line[len(line)-1] == '\r':
		return nil, errors.New("it ends with a carriage return, as a packed or binary field may")
	case d.in.records == 1 && bytes.HasPrefix(line, []byte(byteOrderMark)):
		return nil, errors.New("it starts with a byte-order mark")
	}
	return append(text, '\n'), nil
}

func trimPadding(data []byte, pad byte) []byte {
	n := len(data)
	for eight := [8]byte{pad, pad, pad, pad, pad, pad, pad, pad}; n >= 8 && [8]byte(data[n-8:n]) == eight; {
		n -= 8
	}
	for n > 0 && data[n-1] == pad {
		n--
	}
	return data[:n]
}

// letters has the character for each byte of a code page.
type letters struct {
	runes [256]rune
	// ascii has the same, but utf8.RuneSelf for any beyond ASCII.
	ascii [256]byte
}

func lettersOf(c CodePage) *letters {
	m := c.charmap()
	if m == nil {
		return nil
	}
	l := &letters{}
	for b := range l.runes {
		l.runes[b] = m.DecodeByte(byte(b))
		l.ascii[b] = byte(min(l.runes[b], utf8.RuneSelf))
	}
	return l
}

// decode appends data to text as UTF-8. bad is the index of a byte that is no
// character, or -1.
func (l *letters) decode(text, data []byte) (_ []byte, bad int) {
	// Most records are all ASCII, which takes no branch for each byte.
	text = slices.Grow(text, len(data)+1)
	out, seen := text[len(text):][:len(data)], byte(0)
	i := 0
	for ; i+4 <= len(data); i += 4 {
		in, to := (*[4]byte)(data[i:]), (*[4]byte)(out[i:])
		a, b, c, d := l.ascii[in[0]], l.ascii[in[1]], l.ascii[in[2]], l.ascii[in[3]]
		to[0], to[1], to[2], to[3] = a, b, c, d
		seen |= a | b | c | d
	}
	for ; i < len(data); i++ {
		out[i] = l.ascii[data[i]]
		seen |= out[i]
	}
	if seen < utf8.RuneSelf {
		return text[:len(text)+len(data)], -1
	}
	for i, b := range data {
		if l.runes[b] == utf8.RuneError {
			return text, i
		}
		text = utf8.AppendRune(text, l.runes[b])
	}
	return text, -1
}

// checkConvertible reports why no dataset of format f can be read as lines.
func (f Format) checkConvertible() error {
	err := f.Check()
	if !f.Lines() && !f.Fixed() && !f.Variable() {
		err = cmp.Or(err, errors.New("recfm u has no records; give the file a record format with 'dsfs alloc'"))
	} else if f.LRecL > MaxLine {
		err = fmt.Errorf("its records are over the limit of %d MiB for a line", MaxLine>>20)
	}
	if err != nil {
		return fault.New(syscall.EINVAL, err.Error())
	}
	return nil
}
