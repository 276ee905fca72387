package registry

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"syscall"

	"dsfs/internal/common/journal"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// journalSize is when a user's journal becomes their old one, and the old one
// goes. So they keep twice as many entries as the largest map has items.
const journalSize = 2 * wire.MaxItems * journal.EntrySize

// journals are files named UID and UID.old.
type journals struct {
	open func() (*os.Root, error)
	// mu orders appends and rotations.
	mu sync.Mutex
}

func journalName(uid uint32) string { return strconv.FormatUint(uint64(uid), 10) }

// A journalWriter appends to one user's journal.
type journalWriter struct {
	journals *journals
	uid      uint32

	mu   sync.Mutex
	file *os.File
}

func (*journalWriter) Stream()                                     {}
func (*journalWriter) Read(vfile.Call, []byte, int64) (int, error) { return 0, syscall.EBADF }

func (w *journalWriter) Write(_ vfile.Call, p []byte) error {
	if len(p)%journal.EntrySize != 1 {
		return syscall.EINVAL
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.append(p[1:]); err != nil || p[0] != journal.Durable {
		return err
	}
	return w.file.Sync()
}

func (w *journalWriter) append(entries []byte) error {
	w.journals.mu.Lock()
	defer w.journals.mu.Unlock()
	if w.file == nil || full(w.file.Stat()) {
		if err := w.reopen(); err != nil {
			return err
		}
	}
	_, err := w.file.Write(entries)
	return err
}

func full(info fs.FileInfo, err error) bool { return err == nil && info.Size() >= journalSize }

func (w *journalWriter) reopen() error {
	w.Close()
	w.file = nil
	dir, err := w.journals.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	name := journalName(w.uid)
	if full(dir.Stat(name)) {
		if err := dir.Rename(name, name+".old"); err != nil {
			return err
		}
	}
	w.file, err = dir.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	w.file, err = dir.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// A durable entry needs a durable name.
	self, err := dir.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(self.Sync(), self.Close())
}

func (w *journalWriter) Close() {
	if w.file != nil {
		_ = w.file.Close() // a write that had to last was synced
	}
}

// A journalReader reads one user's journals as they were when it was opened.
type journalReader struct {
	mu      sync.Mutex
	files   []*os.File
	entries io.Reader
}

func (j *journals) reader(uid uint32) (vfile.File, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	dir, err := j.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	r := &journalReader{}
	var parts []io.Reader
	for _, name := range []string{journalName(uid) + ".old", journalName(uid)} {
		info, err := dir.Stat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		file, openErr := dir.Open(name)
		if err := errors.Join(err, openErr); err != nil {
			r.Close()
			return nil, err
		}
		r.files = append(r.files, file)
		parts = append(parts, io.LimitReader(file, info.Size()-info.Size()%journal.EntrySize))
	}
	r.entries = io.MultiReader(parts...)
	return r, nil
}

func (*journalReader) Stream()                        {}
func (*journalReader) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (r *journalReader) Read(_ vfile.Call, p []byte, _ int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err := r.entries.Read(p)
	if err == io.EOF {
		err = nil
	}
	return n, err
}

func (r *journalReader) Close() {
	for _, file := range r.files {
		_ = file.Close()
	}
}
