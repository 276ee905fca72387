package record

import (
	"cmp"
	"errors"
	"io"
	"math"
)

// A Range is a run of whole records.
type Range struct{ Offset, Length int64 }

// End returns the offset just past the range.
func (r Range) End() int64 { return r.Offset + r.Length }

// A layout finds the boundaries of one kind of record. Its methods start from
// a boundary.
type layout interface {
	// reach returns the first boundary at or after target, which is past from.
	reach(from, target int64) (int64, error)
	// skip passes n records, or all that remain, and says how many that was.
	skip(from, n int64) (end, count int64, err error)
}

// A Splitter cuts an input into consecutive ranges, from its start. It reads
// only what it must: nothing for fixed records, and for lines only around each
// cut. It is not safe for concurrent use.
type Splitter struct {
	in     *window
	layout layout
	pos    int64
}

// NewSplitter returns a Splitter for the first size bytes of r. It fails if
// they plainly do not have format f, as when the last fixed record is short.
func NewSplitter(r io.ReaderAt, size int64, f Format) (*Splitter, error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	s := &Splitter{in: &window{r: r, size: size}}
	var err error
	switch {
	case f.Fixed():
		s.layout, err = newFixed(size, int64(f.LRecL))
	case f.Variable():
		s.layout = newVariable(s.in, f)
	case f.RecFM == CSV:
		s.layout, err = newRows(s.in)
	case f.RecFM == U:
		err = errors.New("recfm u has no records; give the file a record format with 'dsfs alloc'")
	default:
		s.layout = lines{s.in}
	}
	if err := cmp.Or(s.in.err, err); err != nil {
		return nil, err
	}
	return s, nil
}

// Next returns the fewest records that make up size bytes, and at least one,
// or all that remain. After the last it returns io.EOF.
func (s *Splitter) Next(size int64) (Range, error) {
	if s.pos == s.in.size {
		return Range{Offset: s.pos}, io.EOF
	}
	return s.advance(s.layout.reach(s.pos, s.pos+min(max(size, 1), s.in.size-s.pos)))
}

// Take returns the next n records, or all that remain, which may be none.
// Called first, it returns a header.
func (s *Splitter) Take(n int64) (Range, error) {
	end, _, err := s.layout.skip(s.pos, n)
	return s.advance(end, err)
}

func (s *Splitter) advance(end int64, err error) (Range, error) {
	if err := cmp.Or(s.in.err, err); err != nil {
		return Range{}, err
	}
	r := Range{Offset: s.pos, Length: end - s.pos}
	s.pos = end
	return r, nil
}

// HeaderEnd returns the offset just past the first n records of r, or size if
// it has no more than that.
func HeaderEnd(r io.ReaderAt, size int64, f Format, n int64) (int64, error) {
	s, err := NewSplitter(r, size, f)
	if err != nil {
		return 0, err
	}
	header, err := s.Take(n)
	return header.End(), err
}

// Count returns the number of records in the first size bytes of r.
func Count(r io.ReaderAt, size int64, f Format) (int64, error) {
	s, err := NewSplitter(r, size, f)
	if err != nil {
		return 0, err
	}
	_, count, err := s.layout.skip(0, math.MaxInt64)
	if err := cmp.Or(s.in.err, err); err != nil {
		return 0, err
	}
	return count, nil
}
