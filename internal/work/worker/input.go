package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/stamp"
	"dsfs/internal/work/spool"
)

func openInput(path string) (*os.File, stamp.Stamp, error) {
	// A named pipe must not make the open wait.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		explained := fmt.Errorf("cannot open the input: %w", err)
		if err == unix.ENOENT && strings.TrimSpace(path) != path {
			explained = fmt.Errorf("%w; its name ends in white space", explained)
		}
		if err == unix.ENOENT || err == unix.EACCES || err == unix.ENOTDIR {
			explained = incurable{explained}
		}
		return nil, stamp.Stamp{}, explained
	}
	s, err := stamp.Of(fd)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0)
	}
	if err == nil {
		return os.NewFile(uintptr(fd), path), s, nil
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	switch {
	case !errors.Is(err, stamp.ErrNotRegular):
		return nil, s, fmt.Errorf("cannot read the input: %w", err)
	case unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return nil, s, incurable{errors.New("the input is a directory; name the files in it")}
	}
	return nil, s, incurable{errors.New("the input is not a regular file; give it as standard input, which is -")}
}

// A streamReader reads a descriptor until a context ends. It cannot use
// deadlines, since O_NONBLOCK would also affect the processes that share it.
type streamReader struct {
	ctx context.Context
	fd  int
}

func readUntil(ctx context.Context, file *os.File) streamReader {
	return streamReader{ctx, int(file.Fd())}
}

func (s streamReader) Read(p []byte) (int, error) {
	for s.ctx.Err() == nil {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, int(pollInterval.Milliseconds())); ready <= 0 {
			continue
		}
		switch n, err := unix.Read(s.fd, p); {
		case err == unix.EAGAIN || err == unix.EINTR:
		case err != nil:
			return 0, fmt.Errorf("read standard input: %w", err)
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
	return 0, context.Cause(s.ctx)
}

// A spooledStream is a record.Stream. It keeps the pieces in progress in a
// temporary file, at their offsets in the stream, so a piece of any size can be
// retried and takes no memory.
type spooledStream struct {
	*os.File
	from  io.Reader
	size  int64
	ended bool
}

func newSpooledStream(ctx context.Context, from *os.File) (*spooledStream, error) {
	file, err := spool.Temp()
	// A larger pipe takes fewer turns to empty. This may be no pipe at all.
	_, _ = unix.FcntlInt(from.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	return &spooledStream{File: file, from: readUntil(ctx, from)}, err
}

func (s *spooledStream) Fill(want int64) (int64, bool, error) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for s.size < want && !s.ended {
		n, err := s.from.Read(buf[:])
		s.ended = err == io.EOF
		if err != nil && !s.ended {
			return 0, false, err
		}
		if _, err := s.WriteAt(buf[:n], s.size); err != nil {
			return 0, false, spool.Explain(err)
		}
		s.size += int64(n)
	}
	return s.size, s.ended, nil
}

// forget gives the disk back the space between the header and the end of a piece.
func (s *spooledStream) forget(header, piece record.Range) {
	// The splitter may still need the first row, for a CSV file's separator.
	if from, to := header.End()+record.KeepBehind, piece.End()-record.KeepBehind; from < to {
		// A filesystem that has no holes frees it all when the item ends.
		_ = unix.Fallocate(int(s.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	}
}
