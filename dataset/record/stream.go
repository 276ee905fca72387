package record

import (
	"cmp"
	"io"
)

// A Stream is an input whose size is not known until it ends. It may forget the
// ranges that have been cut from it, but for their last KeepBehind bytes.
type Stream interface {
	io.ReaderAt
	// Fill reads until there are n bytes or the input has ended, and returns how
	// many there are.
	Fill(n int64) (size int64, ended bool, err error)
}

// KeepBehind is how far a StreamSplitter may look back from its last cut.
const KeepBehind = windowSize

// maxLookahead is how much more of a stream is read before a record that seems
// to be cut short is taken to be damaged.
const maxLookahead = MaxQuoted + windowSize

// A StreamSplitter is a Splitter for a Stream. It makes the same cuts.
type StreamSplitter struct {
	syntax   Syntax
	stream   Stream
	splitter *Splitter
	pos      int64
}

// NewStreamSplitter returns a splitter that has yet to read anything.
func (x Syntax) NewStreamSplitter(stream Stream) *StreamSplitter {
	return &StreamSplitter{syntax: x, stream: stream}
}

// Next is Splitter.Next.
func (s *StreamSplitter) Next(size int64) (Range, error) {
	return s.cut(size, func() (Range, error) { return s.splitter.Next(size) })
}

// Take is Splitter.Take.
func (s *StreamSplitter) Take(n int64) (Range, error) {
	return s.cut(0, func() (Range, error) { return s.splitter.Take(n) })
}

// cut calls try on ever more of the stream, until what it finds does not depend
// on where the part that has been read happens to end.
func (s *StreamSplitter) cut(least int64, try func() (Range, error)) (Range, error) {
	target := s.pos + min(least, 1<<60)
	for want := target + 1; ; {
		size, ended, err := s.stream.Fill(want)
		if err != nil {
			return Range{}, err
		}
		var r Range
		err = s.resize(size, ended)
		if err == nil {
			r, err = try()
		}
		sure := err == nil && r.End() < s.splitter.in.size && !s.splitter.in.starved
		if sure || ended || err != nil && err != io.EOF && size-target > maxLookahead {
			s.pos += r.Length
			return r, err
		}
		want = size + min(max(size-target, 1), maxLookahead/4)
	}
}

// resize readies the splitter for the stream's first size bytes.
func (s *StreamSplitter) resize(size int64, ended bool) (err error) {
	if f := s.syntax.Format; f.Fixed() && !ended {
		size -= size % int64(cmp.Or(f.LRecL, 1))
	}
	if s.splitter == nil || !s.splitter.canGrow() {
		s.splitter, err = s.syntax.newSplitter(&window{r: s.stream, size: size, streamed: true})
		if err != nil {
			return err
		}
	} else {
		s.splitter.in.grow(size)
	}
	s.splitter.pos = s.pos
	return nil
}

// canGrow reports whether what the layout has learned holds for a longer input.
func (s *Splitter) canGrow() bool {
	switch l := s.layout.(type) {
	case fixed:
		return false
	case *rows:
		return l.sawFirstRow
	}
	return true
}
