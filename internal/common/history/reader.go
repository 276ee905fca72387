package history

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"math"
	"os"
	"slices"
	"time"
)

// Entries returns what a query chooses, of all systems, oldest first, and with
// nothing hidden. It includes all that this system has appended.
func (l *Log) Entries(q Query) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		r, err := l.Read(q, nil)
		for err == nil {
			var line []byte
			line, err = r.Next()
			if err != nil {
				break
			}
			if e, damage := Decode(line); damage == nil && !yield(e, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Entry{}, err)
		}
	}
}

// A Reader yields the lines that a query chooses. It keeps no file open.
type Reader struct {
	query Query
	// clues and proof are the query's.
	clues   [][]byte
	proof   []byte
	viewer  *Viewer
	cursors []*cursor
}

// Read starts a query. A nil viewer sees everything.
func (l *Log) Read(q Query, viewer *Viewer) (*Reader, error) {
	r := &Reader{query: q, clues: q.clues(), proof: q.proof(), viewer: viewer}
	if l == nil {
		return r, nil
	}
	l.appendFolded()
	l.Flush()
	segments, err := listSegments(l.state)
	byWriter := map[[2]string]*cursor{}
	for _, s := range segments {
		if !q.wants(s) {
			continue
		}
		writer := [2]string{s.series, s.system}
		if byWriter[writer] == nil {
			byWriter[writer] = &cursor{state: l.state}
			r.cursors = append(r.cursors, byWriter[writer])
		}
		byWriter[writer].segments = append(byWriter[writer].segments, s)
	}
	return r, err
}

// Next returns a line, which is valid until the next call, or else io.EOF.
func (r *Reader) Next() ([]byte, error) {
	for {
		line, err := r.oldest()
		if err != nil {
			return nil, err
		}
		hides := r.viewer != nil && !onlyOf(r.viewer.UID, line)
		if !hides && r.proof != nil && bytes.Contains(line, r.proof) {
			return line, nil
		}
		e, err := Decode(line)
		if err != nil {
			continue // one damaged line must not hide the rest
		}
		// Hiding comes first, or a match would give a hidden name away.
		if hides {
			e.redact(r.viewer)
			line = e.Line()
		}
		if r.query.Match(e) {
			return line, nil
		}
	}
}

// candidate returns the time of a line, unless it is damaged or plainly not chosen.
func (r *Reader) candidate(line []byte) (time.Time, bool) {
	if r.query.Failed && !failed(line) {
		return time.Time{}, false
	}
	at, ok := timeOf(line)
	return at, ok && !at.Before(r.query.Since)
}

// oldest takes the oldest line that any cursor has to offer.
func (r *Reader) oldest() ([]byte, error) {
	var oldest *cursor
	for _, c := range r.cursors {
		if err := c.advance(r); err != nil {
			return nil, err
		}
		if c.line != nil && (oldest == nil || c.time.Before(oldest.time)) {
			oldest = c
		}
	}
	if oldest == nil {
		return nil, io.EOF
	}
	line := oldest.line
	oldest.line = nil
	return line, nil
}

// blockSize is small enough for a block to stay in the processor's cache.
const blockSize = 256 << 10

// A cursor reads one system's segments of one series.
type cursor struct {
	state    *os.Root
	segments []segment
	// offset is how much of the first segment has been read.
	offset int64
	buffer []byte
	// filled is where the lines in buffer end.
	filled Place
	// unread is the whole lines in buffer that are yet to be looked at.
	unread []byte
	// tails has, for each clue, how far from the end of unread it was last found, or 0.
	tails []int
	// line is the next line that the query could choose, and time is its time.
	line []byte
	time time.Time
}

// advance sets line, unless it is set or there are no more.
func (c *cursor) advance(r *Reader) error {
	for c.line == nil {
		c.skipTo(r.clues)
		if len(c.unread) > 0 {
			end := bytes.IndexByte(c.unread, '\n') + 1
			if at, ok := r.candidate(c.unread[:end]); ok {
				c.line, c.time = c.unread[:end], at
			}
			c.unread = c.unread[end:]
		} else if len(c.segments) == 0 {
			return nil
		} else if err := c.fill(); err != nil {
			return err
		}
	}
	return nil
}

// skipTo passes over the lines that have none of the clues, unless those are nil.
func (c *cursor) skipTo(clues [][]byte) {
	if clues == nil {
		return
	}
	if c.tails == nil {
		c.tails = slices.Repeat([]int{math.MaxInt}, len(clues))
	}
	for i, clue := range clues {
		if c.tails[i] > len(c.unread) {
			before, _, _ := bytes.Cut(c.unread, clue)
			c.tails[i] = len(c.unread) - len(before)
		}
	}
	first := len(c.unread) - slices.Max(c.tails)
	c.unread = c.unread[bytes.LastIndexByte(c.unread[:first], '\n')+1:]
}

// fill reads the next block. A line with no end is torn, or is being written.
func (c *cursor) fill() error {
	if c.buffer == nil {
		c.buffer = make([]byte, blockSize)
	}
	n := 0
	f, err := c.state.Open(c.segments[0].path())
	if err == nil {
		n, err = f.ReadAt(c.buffer, c.offset)
		_ = f.Close()
	}
	c.unread = c.buffer[:bytes.LastIndexByte(c.buffer[:n], '\n')+1]
	c.offset, c.tails = c.offset+int64(len(c.unread)), nil
	c.filled = Place{c.segments[0].series, c.segments[0].system, c.segments[0].number, c.offset}
	switch {
	case errors.Is(err, io.EOF) || gone(err):
		c.segments, c.offset = c.segments[1:], 0
	case err != nil:
		return err
	case len(c.unread) == 0: // one line is longer than the buffer
		c.buffer = slices.Repeat(c.buffer, 2)
	}
	return nil
}
