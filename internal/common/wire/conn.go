// Package wire defines the messages among the work manager's clients, the
// daemon's registry and the runners, and carries them over .ctl/work/.
package wire

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
)

const (
	// Dir is the work manager's directory in .ctl/.
	Dir = "work"
	// Socket is the file in Dir through which every connection is made.
	Socket = ".socket"
)

// A Conn is one open of Socket. It carries lines of JSON, and after a Report
// its body. One goroutine may send while another receives, but a blocked
// receive keeps the descriptor open, so the side that is not receiving closes
// first.
type Conn struct {
	*bufio.Reader
	file io.ReadWriteCloser
}

// Dial opens a connection and introduces it to the registry.
func Dial(m *ctl.Mount, hello Hello) (*Conn, Welcome, error) {
	file, err := OpenControl(m, Socket, unix.O_RDWR)
	if err != nil {
		return nil, Welcome{}, err
	}
	c := &Conn{Reader: bufio.NewReaderSize(file, 64<<10), file: file}
	var welcome Welcome
	err = Send(c, hello)
	if err == nil {
		welcome, err = Receive[Welcome](c.Reader)
	}
	if err == nil && welcome.Error != nil {
		err = welcome.Error
	}
	if err != nil {
		c.Close()
		return nil, welcome, err
	}
	return c, welcome, nil
}

// OpenControl opens a file in Dir. Tests that have no mount replace it.
var OpenControl = openInMount

// openInMount does not offer the file to the poller, as os.OpenFile would.
func openInMount(m *ctl.Mount, name string, flags int) (io.ReadWriteCloser, error) {
	path := m.Control(Dir + "/" + name)
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, ctl.Explain(&fs.PathError{Op: "open", Path: path, Err: err})
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.file.Write(p)
	return n, ctl.Explain(err)
}

// Close ends the connection. The peer still reads what has been sent.
func (c *Conn) Close() { _ = c.file.Close() }

// Errorf returns an error that keeps its errno on the way to another process.
func Errorf(errno syscall.Errno, format string, args ...any) *fault.Error {
	return &fault.Error{Errno: errno, Message: fmt.Sprintf(format, args...)}
}

// A Message is anything that Send and Receive carry.
type Message interface {
	Hello | Welcome | Signal | Request | Reply | Config | Status
}

// Send writes one message.
func Send[M Message](c *Conn, m M) error { return jsonl.Write(c, m) }

// Receive reads one message.
func Receive[M Message](r *bufio.Reader) (M, error) {
	m, err := jsonl.Read[M](r)
	return m, ctl.Explain(err)
}
