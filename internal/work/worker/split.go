package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/record"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/template"
)

// A split is an input being transformed in pieces. The pieces all run under
// this worker, inside the item's holds, but each in a lane that the runner has
// lent, so that the queue keeps to its number of workers.
type split struct {
	*run
	input  *os.File
	format record.Format
	header record.Range
	fail   context.CancelCauseFunc
	// pieces have been started, and are joined in this order.
	pieces  chan *piece
	running sync.WaitGroup
}

type piece struct {
	record.Range
	number         int
	stdout, stderr *scratch
	attempts       int
	err            error
	done           chan struct{}
}

// split transforms an input in pieces, and joins their output in order.
func (r *run) split(ctx context.Context, input *os.File, size int64, output io.Writer) error {
	// A slow piece holds up the join. The others may get only so far ahead.
	s := &split{run: r, input: input, pieces: make(chan *piece, 2*r.Workers+2)}
	splitter, err := s.open(size)
	if err != nil {
		return err
	}
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	defer r.children.killAll()
	defer killWith(ctx)()
	go s.deal(ctx, splitter)
	s.join(ctx, output)
	s.running.Wait()
	return context.Cause(ctx)
}

// open finds the input's format and its header.
func (s *split) open(size int64) (*record.Splitter, error) {
	var err error
	if s.format, err = record.FormatOfFile(s.input); err != nil {
		return nil, err
	}
	if s.Recipe.Transform.CSV {
		if s.format.RecFM != "" && s.format.RecFM != record.Text {
			return nil, fmt.Errorf("it has recfm %s, and so is not CSV; leave out --csv", s.format.RecFM)
		}
		s.format = record.Format{RecFM: record.CSV}
	}
	splitter, err := record.NewSplitter(s.input, size, s.format)
	if err == nil && s.Recipe.Transform.Header > 0 {
		s.header, err = splitter.Take(s.Recipe.Transform.Header)
	}
	if err == nil && s.header.Length == size && !s.format.Fixed() && !s.format.Variable() {
		err = s.checkLineEnds()
	}
	return splitter, err
}

// checkLineEnds refuses a text that is all header only because it has the line
// ends of old Macs. It would otherwise be copied through untransformed.
func (s *split) checkLineEnds() error {
	start, err := io.ReadAll(io.NewSectionReader(s.input, 0, bufferSize))
	if bytes.Contains(bytes.TrimRight(start, "\r"), []byte("\r")) && !bytes.Contains(start, []byte("\r\n")) {
		return errors.New(`its lines end in carriage returns, so it is all header; convert it with tr '\r' '\n'`)
	}
	return err
}

// deal starts each piece when there is a lane for it. An input with no records
// is one empty piece, so that gzip, say, still makes a valid file of it.
func (s *split) deal(ctx context.Context, splitter *record.Splitter) {
	defer close(s.pieces)
	for number := 1; ; number++ {
		next, err := splitter.Next(s.Recipe.Transform.Split)
		if err == io.EOF && number > 1 {
			return
		} else if err != nil && err != io.EOF {
			s.fail(err)
			return
		}
		p := &piece{Range: next, number: number, done: make(chan struct{})}
		s.pieces <- p
		s.tell(event{Borrow: true})
		select {
		case <-ctx.Done():
			close(p.done)
			return
		case lane := <-s.lanes:
			s.running.Go(func() {
				defer close(p.done)
				s.transformPiece(ctx, p, lane)
				s.tell(event{Return: lane, Bytes: p.Length})
			})
		}
	}
}

func (s *split) transformPiece(ctx context.Context, p *piece, lane int) {
	for p.attempts = 1; ; p.attempts++ {
		p.stdout.close()
		p.stderr.close()
		p.stdout, p.stderr = &scratch{}, &scratch{}
		err := s.attempt(ctx, p, lane)
		if err == nil || ctx.Err() != nil {
			return
		}
		if p.attempts > s.Recipe.Retries {
			p.err = fmt.Errorf("piece %d, at offset %d: %w", p.number, p.Offset, err)
			s.fail(p.err)
			return
		}
	}
}

func (s *split) attempt(ctx context.Context, p *piece, lane int) error {
	// The pieces run at the same time, so each lane is a worker of its own.
	dir := s.dir + "/lane-" + strconv.Itoa(lane)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return spool.Explain(err)
	}
	stdin, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	// A larger pipe takes fewer turns to fill. The user may be out of them.
	_, _ = unix.FcntlInt(stdin.Fd(), unix.F_SETPIPE_SZ, 2*bufferSize)
	fed := make(chan error, 1)
	go func() {
		fed <- s.feed(feed, p)
		_ = feed.Close() // a pipe loses nothing by it
	}()
	c := s.command(stdin, p.stdout)
	c.piece, c.stderr = true, p.stderr
	c.argv = s.Recipe.Args(template.Values{Input: string(s.Item.Input), Number: p.number, Worker: lane})
	c.env = override(c.env, EnvWorker+"="+strconv.Itoa(lane), EnvWorkerDir+"="+dir)
	err = c.execute(ctx)
	_ = errors.Join(feed.Close(), stdin.Close()) // this ends a feed that nothing reads
	return errors.Join(<-fed, err)
}

// feed writes a piece to its command, which need not read it all.
func (s *split) feed(to *os.File, p *piece) error {
	ranges := []record.Range{p.Range}
	if s.Recipe.Transform.RepeatHeader {
		ranges = []record.Range{s.header, p.Range}
	}
	for _, part := range ranges {
		err := copyRange(to, s.input, part)
		if errors.Is(err, os.ErrClosed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the input: %w", err)
		}
	}
	return nil
}

func copyRange(to io.Writer, from io.ReaderAt, part record.Range) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	// Hiding ReadFrom makes the copy use buf.
	n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.NewSectionReader(from, part.Offset, part.Length), buf[:])
	if err == nil && n < part.Length {
		return io.ErrUnexpectedEOF
	}
	return err
}

// A scratch is a piece's output. It has no file until it needs one.
type scratch struct {
	spool.Writer
	size int64
}

func (s *scratch) Write(p []byte) (n int, err error) {
	if s.File == nil {
		if s.File, err = spool.Temp(); err != nil {
			return 0, err
		}
	}
	n, err = s.Writer.Write(p)
	s.size += int64(n)
	return n, err
}

// copyTo copies what follows the first skip bytes.
func (s *scratch) copyTo(to io.Writer, skip int64) error {
	if s.size == skip {
		return nil
	}
	return copyRange(to, s.File, record.Range{Offset: skip, Length: s.size - skip})
}

func (s *scratch) close() {
	if s != nil && s.File != nil {
		_ = s.File.Close() // it has been read, or is not wanted
	}
}
