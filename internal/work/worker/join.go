package worker

import (
	"cmp"
	"context"
	"fmt"
	"io"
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
			err = s.appendPiece(ctx, output, p, &headers)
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
		s.unread = s.unread || p.unread && s.Recipe.Transform.InPlace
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

func (s *split) appendPiece(ctx context.Context, output io.Writer, p *piece, headers *headerFilter) (err error) {
	var skip int64
	if s.Recipe.Transform.RepeatHeader {
		skip, err = s.repeatedHeader(ctx, p, headers)
	}
	if err != nil {
		err = fmt.Errorf("piece %d, at offset %d: %w", p.number, p.Offset, err)
	}
	return s.emit(func() error {
		if err := cmp.Or(p.stderr.copyTo(&s.stderr, 0), err); err != nil {
			return err
		}
		return p.stdout.copyTo(output, skip)
	})
}
