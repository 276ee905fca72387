package view

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// A textReader is an open of a dataset's view for reading.
type textReader struct {
	tree *textTree
	name string
	hold *locks.Hold
	slot *handover.Slot
	// size and format are the dataset's at the open.
	size   int64
	format record.Format

	mu     sync.Mutex
	source source
	lines  *record.Decoder
	// rows makes the lines of a view of fields, and is nil for plain text.
	rows *copybook.Rows
	// reported is set once an error has been logged.
	reported bool
}

const cannotRead = "a view cannot be read"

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
	if err := r.decode(info.Size(), format); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *textReader) decode(size int64, format record.Format) (err error) {
	r.size, r.format = size, format
	if r.tree.dir == ctl.TextDir {
		r.lines, err = record.NewDecoder(&r.source, size, format)
		return err
	}
	book, err := r.tree.copybookOf(format)
	if err != nil {
		return err
	}
	if r.tree.dir == ctl.CSVDir {
		r.rows = book.CSV(format)
	} else {
		r.rows = book.JSON(format)
	}
	r.lines, err = record.NewDecoderWith(&r.source, size, format, r.rows)
	return err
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

// logFaults says what was wrong with the records that were read.
func (r *textReader) logFaults() {
	faults, log := r.rows.Faults(), r.tree.Log.With("view", r.tree.dir, "dataset", r.name)
	if faults.Invalid > 0 {
		log.Warn("some fields are not valid for their types, and were shown as empty; unless the file mixes kinds of record, check its copybook and code page",
			"fields", faults.Invalid, "first", faults.Field, "record", faults.Record)
	}
	if faults.Long > 0 {
		log.Warn("some records are longer than their copybook, and the rest of them was not shown", "records", faults.Long)
	}
}

func (r *textReader) Close() {
	if r.rows != nil {
		r.logFaults()
	}
	r.slot.Delete()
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
