package worker

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/jsonl"
)

// A link is one end of the socket between a runner and a worker. It carries
// lines of JSON, and descriptors.
type link[In, Out order | event] struct {
	file  *os.File
	raw   syscall.RawConn
	lines *bufio.Reader
	// files have arrived ahead of the line that they belong to.
	files   []*os.File
	sending sync.Mutex
}

func newLink[In, Out order | event](fd int) (*link[In, Out], error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	l := &link[In, Out]{file: os.NewFile(uintptr(fd), "worker")}
	l.lines = bufio.NewReader(l)
	var err error
	l.raw, err = l.file.SyscallConn()
	return l, err
}

func (l *link[In, Out]) send(message Out, files ...*os.File) (err error) {
	line := jsonl.Line(message)
	l.sending.Lock()
	defer l.sending.Unlock()
	if len(files) > 0 {
		var fds []int
		for _, file := range files {
			fds = append(fds, int(file.Fd()))
		}
		var n int
		waitErr := l.raw.Write(func(fd uintptr) bool {
			n, err = unix.SendmsgN(int(fd), line, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
			return err != unix.EAGAIN
		})
		if err := cmp.Or(waitErr, err); err != nil || n == len(line) {
			return err
		}
		line = line[n:]
	}
	_, err = l.file.Write(line)
	return err
}

func (l *link[In, Out]) receive() (In, error) { return jsonl.Read[In](l.lines) }

// take returns the files that came with the last message.
func (l *link[In, Out]) take(n int) ([]*os.File, error) {
	if n > len(l.files) {
		return nil, unix.EMFILE // the kernel drops those that there is no room for
	}
	files := l.files[:n]
	l.files = l.files[n:]
	return files, nil
}

// Read feeds lines.
func (l *link[In, Out]) Read(p []byte) (n int, err error) {
	var control [64]byte
	var size int
	waitErr := l.raw.Read(func(fd uintptr) bool {
		n, size, _, _, err = unix.Recvmsg(int(fd), p, control[:], unix.MSG_CMSG_CLOEXEC)
		return err != unix.EAGAIN
	})
	if err := cmp.Or(waitErr, err); err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message) // nothing else is sent
		for _, fd := range fds {
			l.files = append(l.files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	return n, err
}
