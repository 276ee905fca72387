package worker

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// bufferSize is the most that one write to the mount carries.
const bufferSize = 128 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// A pipe takes a command's output to a writer. Given the file itself, a command
// could ignore a full disk and exit 0.
type pipe struct {
	// fd is -1 after the end of the output.
	fd, theirs int
	to         io.Writer
	err        error
}

func newPipe(to io.Writer) (*pipe, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	_, err := unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	return &pipe{fd: fds[0], theirs: fds[1], to: to}, err
}

// read passes on what is in the pipe, and reports whether there may be more.
func (p *pipe) read() bool {
	if p.fd < 0 || p.err != nil {
		return false
	}
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	n, err := unix.Read(p.fd, buf[:])
	switch {
	case n > 0:
		_, p.err = p.to.Write(buf[:n])
	case err == nil:
		p.close()
	case err != unix.EAGAIN:
		p.err = err
	}
	return n == len(buf)
}

// drain passes on all that was in the pipe when it was called.
func (p *pipe) drain() {
	const largestPipe = 1 << 20
	for n := 0; n < largestPipe && p.read(); {
		n += bufferSize
	}
}

// abandon throws away whatever else is written, where closing the pipe would
// kill the writer.
func (p *pipe) abandon() {
	if p.fd >= 0 {
		file := os.NewFile(uintptr(p.fd), "pipe")
		p.fd = -1
		go func() {
			_, _ = io.Copy(io.Discard, file) // either way it is over
			_ = file.Close()
		}()
	}
}

func (p *pipe) close() {
	if p.fd >= 0 {
		_ = unix.Close(p.fd)
		p.fd = -1
	}
}
