package view

import (
	"cmp"
	"os"
	"syscall"
	"time"

	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/whole"
)

// A target is a dataset that is being changed under the journal of whole writes.
// Nothing is journalled until the first change.
type target struct {
	Options
	// name is the one by which it was opened.
	name   string
	file   *os.File
	writer whole.Writer
	// change is nil before the first change, and after the last.
	change *whole.Write
	// undoing is set once an undo has begun, which may give the name another file.
	undoing bool
}

// begin journals the write, unless that has been done.
func (t *target) begin(hold *locks.Hold) error {
	if err := hold.Check(); err != nil || t.change != nil {
		return err
	}
	name := t.name
	if hold != nil { // its claim has followed any rename
		name = hold.Claims()[0].RName
	}
	within, err := t.Files.JoinJob(name)
	if err != nil {
		return err
	}
	t.writer.Within = within
	// Change keeps the name from moving until the journal has it.
	return t.Files.Change(name, func() error {
		st, err := t.stat()
		if err != nil {
			return err
		} else if !t.isAt(name) {
			return errMoved
		}
		t.change, err = t.Writes.Begin(name, int(t.file.Fd()), t.writer, hold.Check)
		if err == nil && t.writer.UID != 0 && st.Mode&(syscall.S_ISUID|syscall.S_ISGID) != 0 {
			// A write drops these bits unless it is root's, and the daemon may be root.
			_ = t.file.Chown(-1, -1)
		}
		return err
	})
}

func (t *target) stat() (st syscall.Stat_t, err error) {
	err = syscall.Fstat(int(t.file.Fd()), &st)
	return st, err
}

// isAt reports whether name leads to the file.
func (t *target) isAt(name string) bool {
	own, ownErr := idOf(t.file)
	st, err := t.Store.Stat(name)
	return ownErr == nil && err == nil && own == fileID{st.Dev, st.Ino}
}

// empty removes the content. If it can, it moves the file aside and goes on with
// a new one, since otherwise the journal must copy it.
func (t *target) empty() error {
	fd := -1
	err := t.Files.Change(t.change.Name(), func() (err error) {
		if !t.isAt(t.change.Name()) {
			return errMoved
		}
		fd, err = t.change.Replace(syscall.O_RDWR)
		return err
	})
	if fd >= 0 {
		err = cmp.Or(err, t.swap(fd))
	} else if err == nil {
		err = t.change.Protect(0)
		if err == nil {
			err = t.sync(0)
		}
	}
	return err
}

// swap goes on with the file that fd has open, under the number that a successor knows.
func (t *target) swap(fd int) error {
	defer syscall.Close(fd)
	return syscall.Dup3(fd, int(t.file.Fd()), syscall.O_CLOEXEC)
}

// sync cuts the dataset to size, makes it durable, and has the mount show it.
func (t *target) sync(size int64) error {
	if err := t.file.Truncate(size); err != nil {
		return err
	}
	return cmp.Or(t.file.Sync(), t.Files.Change(t.change.Name(), func() error { return nil }))
}

func (t *target) commit() (err error) {
	if t.change != nil {
		err = t.change.Commit()
		if err == nil {
			t.change = nil
		}
	}
	return err
}

// undo puts the old content back. If it fails it can be called again.
func (t *target) undo(cause error) error {
	if t.change == nil {
		return nil
	}
	name := t.change.Name()
	return t.Files.Change(name, func() error {
		// If the file has been deleted or replaced, as by a job's disposition, the
		// old content must not come back.
		if !t.isAt(name) && !t.undoing {
			return t.commit()
		}
		t.undoing = true
		effect, err := t.change.Undo(!store.Full(cause))
		if err == nil {
			t.change = nil
			if effect != whole.Committed {
				t.Writes.Report(name, t.writer, cause.Error())
			}
		}
		return err
	})
}

// close releases the hold once the dataset is whole. If an undo has failed, that
// may take until someone has mended the disk.
func (t *target) close(hold *locks.Hold, cause error) {
	finish := func() {
		_ = t.file.Close() // it has been synced, or is not wanted
		release(hold)
	}
	if t.change == nil {
		finish()
		return
	}
	go func() {
		defer finish()
		for err := t.undo(cause); err != nil; err = t.undo(cause) {
			if hold.Check() != nil { // the host that takes over will undo it
				t.change.Abandon()
				return
			}
			time.Sleep(time.Second)
		}
	}()
}

type fileID struct{ device, inode uint64 }

func idOf(file *os.File) (fileID, error) {
	var st syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &st)
	return fileID{st.Dev, st.Ino}, err
}
