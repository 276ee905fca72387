package registry

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"syscall"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// journalSize is when a user's journal becomes their old one, and the old one
// goes. So they keep twice as many entries as the largest map has items.
const journalSize = 2 * wire.MaxItems * wire.EntrySize

// journals are files named UID and UID.old, in each system's resume directory.
type journals struct {
	// open opens this system's directory, and state leads to those of all.
	open  func() (*os.Root, error)
	state *os.Root

	mu sync.Mutex
	// appending has a lock for each user, which orders their appends and rotations. So
	// a write that is stuck on the disk stalls no other user.
	appending map[uint32]*sync.Mutex
}

func (j *journals) writer(uid uint32) *journalWriter {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.appending == nil {
		j.appending = map[uint32]*sync.Mutex{}
	}
	if j.appending[uid] == nil {
		j.appending[uid] = new(sync.Mutex)
	}
	return &journalWriter{journals: j, uid: uid, appending: j.appending[uid]}
}

func journalName(uid uint32) string { return strconv.FormatUint(uint64(uid), 10) }

// A journalWriter appends to one user's journal. A journal is read as a set, so it does no
// harm if a successor repeats a write.
type journalWriter struct {
	journals  *journals
	uid       uint32
	appending *sync.Mutex

	mu   sync.Mutex
	file *os.File
}

func (*journalWriter) Stream()                                     {}
func (*journalWriter) Read(vfile.Call, []byte, int64) (int, error) { return 0, syscall.EBADF }

func (w *journalWriter) Write(_ vfile.Call, p []byte) error {
	if len(p)%wire.EntrySize != 1 {
		return syscall.EINVAL
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.append(p[1:]); err != nil || p[0] != wire.Durable {
		return err
	}
	return w.file.Sync()
}

func (w *journalWriter) append(entries []byte) error {
	w.appending.Lock()
	defer w.appending.Unlock()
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
