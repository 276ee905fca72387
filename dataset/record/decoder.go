package record

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sort"
	"syscall"

	"dsfs/internal/common/fault"
)

const (
	// chunkSize is how much text a Decoder makes at a time.
	chunkSize = 128 << 10
	// markGap is the most text that a Decoder must make again to seek back.
	markGap = 1 << 20
)

// A Renderer gives records their lines.
type Renderer interface {
	// Header returns the text that comes before the first record's.
	Header() []byte
	// AppendLine appends the line of a record, whose number counts from 1. After a
	// seek it may be given a record again.
	AppendLine(text, data []byte, number int64) ([]byte, error)
}

// A Decoder reads a dataset as text, with a line for each record. It is not safe
// for concurrent use.
type Decoder struct {
	in    *scanner
	lines Renderer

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

// NewDecoder returns a Decoder that gives the first size bytes of r as lines of
// UTF-8, without the padding of fixed records.
func NewDecoder(r io.ReaderAt, size int64, f Format) (*Decoder, error) {
	return NewDecoderWith(r, size, f, newPlainText(f))
}

// NewDecoderWith is NewDecoder for other lines than the records' own text.
func NewDecoderWith(r io.ReaderAt, size int64, f Format, lines Renderer) (*Decoder, error) {
	if err := f.checkConvertible(); err != nil {
		return nil, err
	}
	if err := Notice(r, size, f); err != nil {
		return nil, err
	}
	return &Decoder{in: newScanner(r, DataSize(r, size, f), f), lines: lines, marks: []mark{{}}}, nil
}

// Size returns the length of the text, which takes making all of it. After an error
// it is the length of what comes before the error.
func (d *Decoder) Size() (int64, error) {
	for {
		if err := d.convert(d.end); err == io.EOF {
			return d.end.offset, nil
		} else if err != nil {
			return d.end.offset, err
		}
	}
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
	if from.offset == 0 {
		d.text = append(d.text, d.lines.Header()...)
		d.end.offset = int64(len(d.text))
	}
	for d.in.position = from.position; len(d.text) < chunkSize; {
		data, err := d.in.next()
		if err == io.EOF {
			return err
		} else if err != nil {
			return fmt.Errorf("record %d: %w", d.end.records+1, err)
		}
		text, err := d.lines.AppendLine(d.text, data, d.in.records)
		if err != nil {
			return fault.New(syscall.EILSEQ, fmt.Sprintf("record %d cannot be a line: %v", d.in.records, err))
		}
		d.text, d.end = text, mark{from.offset + int64(len(text)), d.in.position}
	}
	return nil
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
