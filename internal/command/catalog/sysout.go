package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
)

// pipeSize is the most that a pipe holds, unless root has raised the limit.
const pipeSize = 1 << 20

// A printer copies a sysout DD to the job's standard output. The DD is a pipe, so
// a program that opens it with O_TRUNC, as COBOL's OPEN OUTPUT does, erases nothing.
type printer struct {
	name              string
	format            record.Format
	readEnd, writeEnd *os.File
	out               io.Writer
	// stopped is closed when the goroutine that reads has ended. The rest is its own until then.
	stopped chan struct{}
	// pending is the start of a line or record. It is held back so that the
	// command's other output does not land in the middle of it.
	pending []byte
	err     error
}

func startPrinter(name string, f record.Format, out io.Writer) (*printer, error) {
	if f.Variable() {
		return nil, errors.New("a sysout DD has lines or fixed records; write variable ones to a dataset, and read that under .ctl/text/")
	}
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &printer{name: name, format: f, readEnd: readEnd, writeEnd: writeEnd, out: out, stopped: make(chan struct{})}
	go func() {
		defer close(p.stopped)
		buffer := make([]byte, 64<<10)
		for {
			n, err := readEnd.Read(buffer)
			if err != nil {
				return
			}
			p.add(buffer[:n])
		}
	}()
	return p, nil
}

// add prints the whole lines or records that data completes.
func (p *printer) add(data []byte) {
	p.pending = append(p.pending, data...)
	whole := bytes.LastIndexByte(p.pending, p.format.CodePage.Newline()) + 1
	if p.format.Fixed() {
		whole = len(p.pending) - len(p.pending)%p.format.LRecL
	} else if len(p.pending) > pipeSize {
		whole = len(p.pending)
	}
	p.print(p.pending[:whole])
	p.pending = append(p.pending[:0], p.pending[whole:]...)
}

// print writes records as lines. What does not fit the format is written as it is.
// After an error it drops the rest, so that the command does not wait for ever.
func (p *printer) print(records []byte) {
	if p.err != nil || len(records) == 0 {
		return
	}
	text, err := p.decode(records)
	if err != nil {
		text = records
	}
	_, p.err = p.out.Write(text)
}

func (p *printer) decode(records []byte) ([]byte, error) {
	if !p.format.Fixed() && p.format.CodePage == "" {
		return records, nil
	}
	decoder, err := record.NewDecoder(bytes.NewReader(records), int64(len(records)), p.format)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(decoder, 0, math.MaxInt64))
}

// stop prints what is left in the pipe. It does not wait for the pipe's end, since
// a process that the command left running may have it open.
func (p *printer) stop() error {
	_ = p.readEnd.SetReadDeadline(time.Now()) // a pipe always takes a deadline
	<-p.stopped
	if raw, err := p.readEnd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only for a closed file
			rest := make([]byte, pipeSize)
			n, _ := unix.Read(int(fd), rest) // an empty pipe gives EAGAIN
			p.add(rest[:max(n, 0)])
		})
	}
	p.print(p.pending)
	_, _ = p.readEnd.Close(), p.writeEnd.Close()
	if p.err != nil {
		return fmt.Errorf("DD %s: %w", p.name, p.err)
	}
	return nil
}
