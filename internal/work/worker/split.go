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

	"dsfs/dataset/record"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/template"
	"dsfs/internal/work/spool"
)

// A split is an input being transformed in pieces. The pieces all run under
// this worker, inside the item's holds, but each in a lane that the runner has
// lent, so that the queue keeps to its number of workers.
type split struct {
	*run
	input io.ReaderAt
	// stream is the input, if that is not a file.
	stream *spooledStream
	syntax record.Syntax
	header record.Range
	// from is where an earlier run got to, or else zero.
	from checkpoint
	fail context.CancelCauseFunc
	// pieces have been started, and are joined in this order.
	pieces  chan *piece
	running sync.WaitGroup
}

// A splitter is a record.Splitter or a record.StreamSplitter.
type splitter interface {
	Next(size int64) (record.Range, error)
	Take(records int64) (record.Range, error)
}

type piece struct {
	record.Range
	number         int
	stdout, stderr *scratch
	attempts       int
	succeeded      bool
	// unread is set if its command has read none of it.
	unread bool
	// err is set if this piece is the cause of a failure.
	err  error
	done chan struct{}
}

// split transforms an input in pieces, and joins their output in order.
func (r *run) split(ctx context.Context, input *os.File, output io.Writer) (err error) {
	// A slow piece holds up the join. The others may get only so far ahead.
	s := &split{run: r, input: input, pieces: make(chan *piece, 2*r.Workers+2)}
	ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	s.syntax, err = r.syntaxOf(input)
	if err != nil {
		return incurable{err}
	}
	if r.Stream != nil {
		s.stream, err = newSpooledStream(ctx, input)
		if err != nil {
			return err
		}
		defer s.stream.Close()
		s.input = s.stream
	} else if r.output != nil && !r.Recipe.Transform.NoResume && r.inStamp.Size > r.Recipe.Transform.Split {
		if err := s.resume(ctx); err != nil {
			return err
		}
		output = r.partial
	}
	records, err := s.open()
	if err != nil {
		return incurableIfDamaged(err)
	}
	if !r.Recipe.Transform.RepeatHeader {
		r.copied = s.header.Length
	}
	defer r.children.killAll()
	defer killWith(ctx)()
	go s.startPieces(ctx, s.keepRecordsWhole(records))
	s.join(ctx, output)
	s.running.Wait()
	return context.Cause(ctx)
}

func incurableIfDamaged(err error) error {
	if errors.Is(err, unix.EBADMSG) {
		return incurable{err}
	}
	return err
}

func (r *run) syntaxOf(input *os.File) (x record.Syntax, err error) {
	t := r.Recipe.Transform
	if t.InFormat != nil {
		x.Format = *t.InFormat
	} else if info, statErr := input.Stat(); statErr == nil && info.Mode().IsRegular() {
		x.Format, err = record.FormatOfFile(input)
	}
	switch {
	case err == nil && t.LinesPerRecord > 0 && !x.Lines():
		return x, fmt.Errorf("it has recfm %s, and so has no lines; leave out --lines-per-record", x.RecFM)
	case err != nil || !t.CSV:
		return x, err
	case !x.Lines():
		return x, fmt.Errorf("it has recfm %s, and so is not CSV; leave out --csv", x.RecFM)
	case x.CodePage.EBCDIC():
		return x, errors.New("it is EBCDIC, which --csv cannot read; give its text, from .ctl/text/, as standard input")
	}
	return record.Syntax{Format: record.Format{RecFM: record.CSV}, Escape: t.CSVEscape}, nil
}

// resume starts the partial output, from that of an earlier run if that is wanted.
func (s *split) resume(ctx context.Context) (err error) {
	s.partial = s.newPartial(s.inStamp, s.output)
	if s.Recipe.Transform.Resume {
		err = s.partial.restore(ctx)
	} else {
		s.partial.drop()
	}
	s.from = s.partial.now
	return err
}

// open finds the input's header, and returns a splitter that is past it.
func (s *split) open() (splitter, error) {
	if s.stream != nil {
		cutter := s.syntax.NewStreamSplitter(s.stream)
		return cutter, s.takeHeader(cutter, func() int64 { return s.stream.size })
	}
	cutter, err := s.syntax.NewSplitter(s.input, s.inStamp.Size)
	if err != nil {
		return nil, incurable{err}
	}
	err = s.takeHeader(cutter, func() int64 { return s.inStamp.Size })
	if s.from.Pieces > 0 {
		cutter.SkipTo(s.from.Input)
	}
	return cutter, err
}

func (s *split) takeHeader(cutter splitter, size func() int64) (err error) {
	t := s.Recipe.Transform
	if t.Header == 0 {
		return nil
	}
	s.header, err = cutter.Take(t.Header)
	if err != nil {
		return err
	}
	if s.stream == nil && t.InFormat == nil {
		// A block would be taken for one record of the header.
		if err := record.Notice(s.input, size(), s.syntax.Format); err != nil {
			return incurable{err}
		}
	}
	if s.header.Length == size() && !s.syntax.Fixed() && !s.syntax.Variable() {
		return s.checkLineEnds()
	}
	return nil
}

// checkLineEnds refuses a text that is all header only because it has the line
// ends of old Macs. It would otherwise be copied through untransformed.
func (s *split) checkLineEnds() error {
	start, err := io.ReadAll(io.NewSectionReader(s.input, 0, bufferSize))
	if bytes.Contains(bytes.TrimRight(start, "\r"), []byte("\r")) && !bytes.Contains(start, []byte("\r\n")) {
		return incurable{errors.New(`its lines end in carriage returns, so it is all header; convert it with tr '\r' '\n'`)}
	}
	return err
}

// startPieces starts each piece when there is a lane for it. An input with no
// records is one empty piece, so that gzip, say, still makes a valid file of it.
func (s *split) startPieces(ctx context.Context, cut cutter) {
	defer close(s.pieces)
	counted := int64(0) // for the progress bar
	for number := s.from.Pieces + 1; ; number++ {
		next, err := cut(s.Recipe.Transform.Split)
		if err == io.EOF && number > 1 {
			return
		} else if err != nil && err != io.EOF {
			s.fail(incurableIfDamaged(err))
			return
		}
		p := &piece{Range: next, number: number, done: make(chan struct{})}
		progress := p.End() - counted
		counted = p.End()
		s.pieces <- p
		lane, err := s.borrowLane(ctx)
		if err != nil {
			close(p.done)
			return
		}
		s.running.Go(func() {
			defer close(p.done)
			s.transformPiece(ctx, p, lane)
			s.tell(event{Return: lane, Bytes: progress})
		})
	}
}

// borrowLane waits for a lane, which event.Return gives back.
func (s *split) borrowLane(ctx context.Context) (int, error) {
	s.tell(event{Borrow: true})
	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case lane := <-s.lanes:
		return lane, nil
	}
}

func (s *split) transformPiece(ctx context.Context, p *piece, lane int) {
	for p.attempts = 1; ; p.attempts++ {
		p.stdout.close()
		p.stderr.close()
		p.stdout, p.stderr = &scratch{}, &scratch{}
		err := s.attemptPiece(ctx, p, lane)
		p.succeeded = err == nil
		if p.succeeded || ctx.Err() != nil {
			return
		}
		if p.attempts > s.Recipe.Retries || errors.Is(err, errUnread) {
			p.err = fmt.Errorf("piece %d, at offset %d: %w", p.number, p.Offset, err)
			s.fail(p.err)
			return
		}
	}
}

func (s *split) attemptPiece(ctx context.Context, p *piece, lane int) error {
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
	fed, sent := make(chan error, 1), &countingWriter{to: feed}
	go func() {
		fed <- s.feed(sent, p)
		_ = feed.Close() // a pipe loses nothing by it
	}()
	c := s.command(stdin, p.stdout)
	c.piece, c.stderr = true, p.stderr
	c.argv = s.Recipe.Args(template.Values{Input: string(s.Item.Input), Number: p.number, Worker: lane})
	c.env = launch.Override(c.env, EnvWorker+"="+strconv.Itoa(lane), EnvWorkerDir+"="+dir)
	err = c.execute(ctx)
	defer stdin.Close()
	_ = feed.Close() // this ends a feed that nothing reads
	if err := errors.Join(<-fed, err); err != nil {
		return err
	}
	return s.checkRead(p, stdin, sent.count)
}

// feed writes a piece to its command, which need not read it all.
func (s *split) feed(to io.Writer, p *piece) error {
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
		s.File, err = spool.Temp()
		if err != nil {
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
