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
// only what it must: a few bytes of fixed records, and for lines only around each
// cut. It is not safe for concurrent use.
type Splitter struct {
	in     *window
	layout layout
	pos    int64
}

// A Syntax is all that decides where records end.
type Syntax struct {
	Format
	// Escape applies to CSV.
	Escape Escape
}

// NewSplitter is Syntax.NewSplitter for a format alone.
func NewSplitter(r io.ReaderAt, size int64, f Format) (*Splitter, error) {
	return Syntax{Format: f}.NewSplitter(r, size)
}

// NewSplitter returns a Splitter for the first size bytes of r. It fails if
// they plainly do not have the format, as when the last fixed record is short.
// A dataset with a record format ends at its DataSize.
func (x Syntax) NewSplitter(r io.ReaderAt, size int64) (*Splitter, error) {
	if err := noticeLineEnds(r, size, x.Format); err != nil {
		return nil, err
	}
	if x.RecFM != "" {
		size = DataSize(r, size, x.Format)
	}
	return x.newSplitter(&window{r: r, size: size})
}

func (x Syntax) newSplitter(in *window) (*Splitter, error) {
	f := x.Format
	if err := f.Check(); err != nil {
		return nil, err
	}
	s := &Splitter{in: in}
	var err error
	switch {
	case f.Fixed():
		s.layout, err = newFixed(in.size, int64(f.LRecL))
	case f.Variable():
		s.layout = newVariable(s.in, f)
	case f.RecFM == CSV:
		s.layout, err = newRows(s.in, x.Escape)
	case f.RecFM == U:
		err = errors.New("recfm u has no records; give the file a record format with 'dsfs alloc'")
	default:
		s.layout = newLines(s.in, f.CodePage)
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

// SkipTo goes on from a boundary that an earlier Splitter found in the same input.
func (s *Splitter) SkipTo(offset int64) { s.pos = offset }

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
func (x Syntax) HeaderEnd(r io.ReaderAt, size, n int64) (int64, error) {
	s, err := x.NewSplitter(r, size)
	if err != nil {
		return 0, err
	}
	header, err := s.Take(n)
	return header.End(), err
}

// Count returns the number of records in the first size bytes of r.
func Count(r io.ReaderAt, size int64, f Format) (int64, error) {
	return count(r, 0, DataSize(r, size, f), f)
}

// count returns the number of records from one offset to another.
func count(r io.ReaderAt, from, to int64, f Format) (int64, error) {
	s, err := Syntax{Format: f}.newSplitter(&window{r: r, size: to})
	if err != nil {
		return 0, err
	}
	_, count, err := s.layout.skip(from, math.MaxInt64)
	if err := cmp.Or(s.in.err, err); err != nil {
		return 0, err
	}
	return count, nil
}
