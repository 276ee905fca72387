package whole

import (
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// A Write is one all-or-nothing write. It ends when Commit or Undo returns nil,
// or with Abandon.
type Write struct {
	journal *Journal
	txn     *txn.Txn
	// name is the dataset's. It is guarded by the journal's mu.
	name string
	// stop is its Writer's.
	stop func()

	mu sync.Mutex
	// file has the file being written open with O_PATH, since a descriptor that could write
	// would pass for a program's mapping. It is -1 until a new file has been made.
	file int
	// removed is set if the write began by removing a file, and created if it has made one.
	removed, created bool
	ended            bool
}

// Create calls create, which makes the file and returns a descriptor for its caller to close.
func (w *Write) Create(create func() (int, error)) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var fd int
	err := w.txn.Create(w.Name(), func() (err error) {
		fd, err = create()
		return err
	})
	if err != nil {
		return err
	}
	w.created = true
	return w.follow(fd)
}

// follow makes the file that fd has open the one being written.
func (w *Write) follow(fd int) error {
	own, err := unix.Open(store.FDPath(fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	w.closeFile()
	w.file = own
	return nil
}

func (w *Write) closeFile() {
	if w.file >= 0 {
		_ = unix.Close(w.file)
	}
	w.file = -1
}

// Name returns the dataset's present name.
func (w *Write) Name() string {
	w.journal.mu.Lock()
	defer w.journal.mu.Unlock()
	return w.name
}

// Protects reports whether the file may now be changed from an offset on.
func (w *Write) Protects(offset int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.txn.Protects(w.file, offset)
}

// Protect lets the caller change the file from an offset on. If that is within
// the old content, it copies all of that, once.
func (w *Write) Protect(offset int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.txn.Write(w.Name(), w.file, offset)
}

// Replace is the transaction's Empty. If it returns -1 and no error, use Protect and
// truncate the file instead.
func (w *Write) Replace(flags int) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fd, err := w.txn.Empty(w.Name(), w.file, flags)
	if fd < 0 {
		return fd, err
	}
	if err := w.follow(fd); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// Spare tells the write that another program has written the file too. Undo then leaves that as it is.
func (w *Write) Spare() error { return w.txn.Spare(w.Name()) }

// Commit makes the write durable and final. If it fails, call Undo.
func (w *Write) Commit() error {
	if _, err := w.txn.Commit(); err != nil {
		return err
	}
	return w.end()
}

// Unhurried is that of the transaction.
func (w *Write) Unhurried() { w.txn.Unhurried() }

// An Effect is what undoing a write did to its dataset.
type Effect uint8

const (
	// Restored means that the old content is back.
	Restored Effect = iota
	// Removed means that the file is gone, since it was new.
	Removed
	// Committed means that the write stands. Either Commit failed only at its very end,
	// or the file could not be touched, and the log says why.
	Committed
)

// Undo durably puts back what was there before the write. With keep, what had been
// written becomes a version. If Undo fails it can be called again, and no one else
// may use the dataset meanwhile.
func (w *Write) Undo(keep bool) (Effect, error) {
	if !keep {
		w.txn.KeepNothing()
	}
	w.mu.Lock()
	w.closeFile() // NFS would keep a file that is open under a hidden name
	effect := Restored
	if w.created && !w.removed {
		effect = Removed
	}
	w.mu.Unlock()
	result, err := w.txn.Rollback(nil)
	// A step that cannot be undone has doomed its job, whose rollback will do it.
	if err != nil && !w.txn.IsStep() {
		return effect, err
	}
	for _, left := range result.Left {
		w.journal.log.Warn("a failed write is left as it is; 'dsfs versions' lists any old content", "name", left.Name, "cause", left.Why)
	}
	if result.Committed || len(result.Left) > 0 || err != nil {
		effect = Committed
	}
	return effect, w.end()
}

// UndoesInPlace reports whether Undo leaves the dataset's name with the same file.
func (w *Write) UndoesInPlace() bool { return w.txn.UndoesInPlace() }

func (w *Write) end() error {
	if err := w.txn.End(); err != nil {
		return err
	}
	w.Abandon()
	return nil
}

// Abandon leaves the write to recovery, unless it has ended.
func (w *Write) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return
	}
	w.ended = true
	w.txn.Abandon()
	w.journal.track(w, false)
	w.closeFile()
}
