package whole

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// An Effect is what undoing a write did to its dataset.
type Effect uint8

const (
	// Restored means that the old content is back.
	Restored Effect = iota
	// Removed means that the file is gone, since it was new.
	Removed
	// Committed means that the write stands, because Commit had flushed it, and
	// failed only to remove the intent.
	Committed
)

// errDamaged means that a write cannot be undone, however often that is tried.
var errDamaged = errors.New("its journal entry is damaged")

// Undo durably puts back what was there before the write. With keep, what had been
// written goes to Failed. If Undo fails it can be called again, and no one else
// may use the dataset meanwhile.
func (w *Write) Undo(keep bool) (Effect, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.flushed {
		return Committed, w.forget()
	}
	if err := w.fenced(); err != nil {
		return Restored, err
	}
	if err := removeFile(w.journal.private, w.id+closedSuffix); err != nil {
		return Restored, err
	}
	effect, step := Restored, w.restoreInPlace
	if w.intent.Created {
		effect, step = Removed, w.remove
	} else if w.saved == oldSuffix {
		step = w.renameBack
	}
	if err := step(keep && w.file != nil); err != nil {
		return effect, err
	}
	return effect, w.forget()
}

// UndoesInPlace reports whether Undo leaves the dataset's name with the same file.
func (w *Write) UndoesInPlace() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.intent.Created && w.saved != oldSuffix
}

// displace runs a step that takes the dataset's name from the file being written.
func (w *Write) displace(keep bool, step func() error) error {
	adopt := func() {}
	if keep {
		adopt = w.journal.Failed.link(w.file, w.Name(), w.intent.Writer.UID)
	}
	// ENOENT means that an earlier attempt got this far.
	if err := step(); err != nil && err != unix.ENOENT {
		return err
	}
	adopt()
	return store.SyncParent(w.journal.store, w.dir)
}

func (w *Write) remove(keep bool) error {
	return w.displace(keep, func() error { return unix.Unlinkat(w.dir, w.base, 0) })
}

func (w *Write) renameBack(keep bool) error {
	intents, err := w.journal.private.Open(path.Dir(w.id))
	if err != nil {
		return err
	}
	defer intents.Close()
	old, err := w.journal.private.Stat(w.id + oldSuffix)
	if err != nil {
		keep = false
	} else if w.file != nil {
		// If the daemon died in the middle of Replace, the two are still one file.
		now, err := w.file.Stat()
		keep = keep && err == nil && !os.SameFile(old, now)
	}
	return w.displace(keep, func() error {
		return unix.Renameat(int(intents.Fd()), path.Base(w.id)+oldSuffix, w.dir, w.base)
	})
}

// restoreInPlace undoes an append, or a change to a file that has other names.
func (w *Write) restoreInPlace(keep bool) error {
	if w.file == nil {
		return fmt.Errorf("%w, or the file has been removed", errDamaged)
	}
	saved, err := w.journal.private.Open(w.id + copySuffix)
	firstChange := int64(0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		firstChange = w.intent.Size
	case err != nil:
		return err
	default:
		defer saved.Close()
		if st, err := saved.Stat(); err != nil {
			return err
		} else if st.Size() != w.intent.Size {
			return fmt.Errorf("%w: the saved copy has %d bytes, not %d", errDamaged, st.Size(), w.intent.Size)
		}
	}
	file, err := w.reopenToWrite()
	if err != nil {
		return err
	}
	defer file.Close()
	if keep {
		w.journal.Failed.copy(w.file, firstChange, w.Name(), w.intent.Writer.UID)
	}
	if saved != nil {
		if err := store.CopyContent(file, saved, w.fenced); err != nil {
			return err
		}
	}
	return w.asBefore(file, true)
}

func (w *Write) reopenToWrite() (*os.File, error) {
	name := store.FDPath(int(w.file.Fd()))
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrPermission) && unix.Chmod(name, 0o600) == nil { // the writer made it read-only
		return os.OpenFile(name, os.O_WRONLY, 0)
	}
	return file, err
}
