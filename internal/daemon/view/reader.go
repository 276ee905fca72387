package view

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"dsfs/dataset/record"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// A textReader is an open of a dataset's text for reading.
type textReader struct {
	tree *textTree
	name string
	hold *locks.Hold

	mu     sync.Mutex
	source source
	lines  *record.Decoder
	// reported is set once an error has been logged.
	reported bool
}

const cannotRead = "a dataset cannot be read as text"

func (t *textTree) openReader(c vfile.Caller, name string, hold *locks.Hold) (*textReader, error) {
	file, _, err := t.open(c.User(), name, syscall.O_RDONLY)
	if err != nil {
		return nil, err
	}
	r, err := t.newReader(name, file, hold)
	if err != nil {
		_ = file.Close() // it was only read
	}
	return r, err
}

func (t *textTree) newReader(name string, file *os.File, hold *locks.Hold) (*textReader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	format, err := formatOf(file)
	if err != nil {
		return nil, err
	}
	r := &textReader{tree: t, name: name, hold: hold, source: source{file: file}}
	r.lines, err = record.NewDecoder(&r.source, info.Size(), format)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *textReader) Read(call vfile.Call, p []byte, off int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.source.tid, r.source.reads = call.Caller().TID, 0
	n, err := r.lines.ReadAt(p, off)
	if lost := r.hold.Check(); lost != nil {
		return 0, lost
	}
	if n > 0 || err == nil || err == io.EOF { // the next read meets any error again
		return n, nil
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errShrank
	}
	if !r.reported && !errors.Is(err, syscall.EINTR) {
		r.reported = true
		return 0, r.tree.logged(cannotRead, r.name, err)
	}
	return 0, err
}

func (*textReader) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (r *textReader) Close() {
	_ = r.source.file.Close() // it was only read
	release(r.hold)
}

// A source is a dataset that is being read for one system call. That may take
// the whole dataset, as after a seek, so it lets a signal end the call.
type source struct {
	file       *os.File
	tid, reads int
}

func (s *source) ReadAt(p []byte, off int64) (int, error) {
	const readsPerLook = 512
	s.reads++
	if s.reads%readsPerLook == 0 && s.tid != 0 && proc.Interrupted(s.tid) {
		return 0, syscall.EINTR
	}
	return s.file.ReadAt(p, off)
}
