package worker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"dsfs/internal/record"
)

// join appends each piece's output as its turn comes. After a failure it keeps
// only what the piece at fault had to say.
func (s *split) join(ctx context.Context, output io.Writer) {
	var headers headerFilter
	if !s.Recipe.Transform.RepeatHeader {
		if err := s.emit(func() error { return copyRange(output, s.input, s.header) }); err != nil {
			s.fail(err)
		}
	}
	for p := range s.pieces {
		<-p.done
		var err error
		switch {
		case ctx.Err() == nil:
			err = s.emit(func() error { return s.appendPiece(output, p, &headers) })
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
		if skip, err = headers.repeated(p.stdout, s.format, t.Header); err != nil {
			return fmt.Errorf("piece %d, at offset %d: %w", p.number, p.Offset, err)
		}
	}
	return p.stdout.copyTo(output, skip)
}

// A headerFilter finds the copies of the header in the pieces' output. A
// command may change the header, or may print none, and data must not be taken
// for one. So the first output shows what the header would be, the second
// whether there is one, and the rest must agree.
type headerFilter struct {
	outputs int
	length  int64
	sum     [sha256.Size]byte
	present bool
}

// repeated returns how much of the start of an output repeats the header.
func (h *headerFilter) repeated(output *scratch, format record.Format, records int64) (_ int64, err error) {
	if output.size == 0 {
		return 0, nil
	}
	h.outputs++
	if h.outputs == 1 {
		if h.length, err = record.HeaderEnd(output.File, output.size, format, records); err != nil {
			return 0, fmt.Errorf("cannot find the header in its output, which --repeat-header needs in the input's format: %w", err)
		}
		h.sum, err = sumOfStart(output, h.length)
		return 0, err
	}
	sum, err := sumOfStart(output, h.length)
	if h.outputs == 2 {
		h.present = sum == h.sum
	}
	switch {
	case err != nil || !h.present:
		return 0, err
	case sum != h.sum:
		return 0, errors.New("its output does not start with the header that the earlier pieces printed; " +
			"with --repeat-header the command must print the same header every time, or none")
	}
	return h.length, nil
}

func sumOfStart(output *scratch, length int64) ([sha256.Size]byte, error) {
	hash := sha256.New()
	err := copyRange(hash, output.File, record.Range{Length: min(length, output.size)})
	return [sha256.Size]byte(hash.Sum(nil)), err
}
