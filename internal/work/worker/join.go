package worker

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"dsfs/dataset/record"
)

// join appends each piece's output as its turn comes. After a failure it keeps
// what the piece at fault had to say, and what --resume can use.
func (s *split) join(ctx context.Context, output io.Writer) {
	headers, intact := s.from.Headers, true
	if !s.Recipe.Transform.RepeatHeader && s.from.Pieces == 0 {
		if err := s.emit(func() error { return copyRange(output, s.input, s.header) }); err != nil {
			intact = false
			s.fail(err)
		}
	}
	for p := range s.pieces {
		<-p.done
		var err error
		intact = intact && p.succeeded && (ctx.Err() == nil || s.partial != nil)
		switch {
		case intact:
			err = s.emit(func() error { return s.appendPiece(output, p, &headers) })
			if err == nil {
				err = s.markJoined(p, headers)
			}
			intact = err == nil
		case p.err != nil:
			err = s.emit(func() error { return p.stderr.copyTo(&s.stderr, 0) })
		}
		if err != nil {
			s.fail(err)
		}
		s.attempts = max(s.attempts, p.attempts)
		p.stdout.close()
		p.stderr.close()
	}
}

func (s *split) markJoined(p *piece, headers headerFilter) error {
	if s.stream != nil {
		s.stream.forget(s.header, p.Range)
	}
	if s.partial == nil || p.End() == s.inStamp.Size {
		return nil
	}
	return s.partial.note(p.number, p.End(), headers)
}

// emit calls write, and hands over whatever that has added to the spools.
func (s *split) emit(write func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := write()
	if err == nil && (!s.stdout.Empty() || !s.stderr.Empty()) {
		s.tell(event{Flushed: true, Stdout: s.stdout.Cut(), Stderr: s.stderr.Cut()})
	}
	return err
}

func (s *split) appendPiece(output io.Writer, p *piece, headers *headerFilter) (err error) {
	if err := p.stderr.copyTo(&s.stderr, 0); err != nil {
		return err
	}
	var skip int64
	if t := s.Recipe.Transform; t.RepeatHeader {
		skip, err = headers.repeated(p.stdout, s.syntax, t.Header)
		if err != nil {
			return incurable{fmt.Errorf("piece %d, at offset %d: %w", p.number, p.Offset, err)}
		}
	}
	return p.stdout.copyTo(output, skip)
}

// A headerFilter finds the copies of the header in the pieces' output. A
// command may change the header, or may print none, and data must not be taken
// for one. So the first output shows what the header would be, the second
// whether there is one, and the rest must agree.
type headerFilter struct {
	Outputs int    `json:"outputs"`
	Length  int64  `json:"length"`
	Sum     string `json:"sum"`
	Present bool   `json:"present"`
}

// repeated returns how much of the start of an output repeats the header.
func (h *headerFilter) repeated(output *scratch, syntax record.Syntax, records int64) (_ int64, err error) {
	if output.size == 0 {
		return 0, nil
	}
	h.Outputs++
	if h.Outputs == 1 {
		h.Length, err = syntax.HeaderEnd(output.File, output.size, records)
		if err != nil {
			return 0, fmt.Errorf("cannot find the header in its output, which --repeat-header needs in the input's format: %w", err)
		}
		h.Sum, err = sumOfStart(output, h.Length)
		return 0, err
	}
	sum, err := sumOfStart(output, h.Length)
	if h.Outputs == 2 {
		h.Present = sum == h.Sum
	}
	switch {
	case err != nil || !h.Present:
		return 0, err
	case sum != h.Sum:
		return 0, errors.New("its output does not start with the header that the earlier pieces printed; " +
			"with --repeat-header the command must print the same header every time, or none")
	}
	return h.Length, nil
}

func sumOfStart(output *scratch, length int64) (string, error) {
	hash := sha256.New()
	err := copyRange(hash, output.File, record.Range{Length: min(length, output.size)})
	return hex.EncodeToString(hash.Sum(nil)), err
}
