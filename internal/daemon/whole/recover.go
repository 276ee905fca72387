package whole

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/store"
)

// unrestoredDir, in the private directory, gets the old content that could not be put back.
const unrestoredDir = "unrestored"

// recover undoes the writes that a dead system left, newest first.
func (j *Journal) recover(system string, fence func() error) error {
	if system == "" && store.System(j.store) != "" {
		// The hosts of a sysplex take turns for each other's systems, but not for this one.
		lock, err := j.private.OpenFile(path.Join(store.SystemDir(system), "lock"), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
			return fmt.Errorf("another host is undoing the writes from before the sysplex: %w", err)
		}
	}
	dir := writesDir(system)
	entries, err := fs.ReadDir(j.private.FS(), dir)
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(entries) {
		if id := path.Join(dir, e.Name()); !strings.Contains(e.Name(), ".") {
			if err := j.recoverWrite(id, fence); err != nil {
				return fmt.Errorf("undo the write in %s/%s; cure this, or remove that file to leave its dataset as it is: %w", dataset.StateDir, id, err)
			}
		}
	}
	// What is left belongs to writes that had ended.
	for _, e := range entries {
		err = errors.Join(err, removeFile(j.private, path.Join(dir, e.Name())))
	}
	return err
}

func (j *Journal) recoverWrite(id string, fence func() error) error {
	data, err := j.private.ReadFile(id)
	if err != nil {
		return err
	}
	w := &Write{journal: j, id: id, fence: fence, dir: -1}
	defer w.Abandon()
	for _, suffix := range []string{copySuffix, oldSuffix} {
		if _, err := j.private.Lstat(id + suffix); err == nil {
			w.saved = suffix
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if json.Unmarshal(data, &w.intent) != nil || len(w.intent.Names) == 0 {
		// A crash can tear an intent only before its write has changed anything.
		return w.giveUp(errDamaged)
	}
	err = w.reopen()
	if err == nil {
		if mark, _ := j.private.Readlink(id + closedSuffix); mark != "" && mark == w.closedMark() && w.Commit() == nil {
			return nil
		}
		_, err = w.Undo(true)
	}
	if errors.Is(err, errDamaged) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EISDIR) {
		return w.giveUp(err)
	} else if err == nil {
		j.Report(w.name, w.intent.Writer, "the daemon or its host died")
	}
	return err
}

// reopen finds the file of a write that another daemon began.
func (w *Write) reopen() error {
	s, best := w.journal.store, -1
	for _, name := range w.intent.Names {
		if err := dataset.CheckName(string(name)); err != nil {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		s.Refresh(string(name))
		fit := 0
		if st, err := s.Stat(string(name)); err == nil && st.Ino == w.intent.Inode {
			fit = 2
		} else if err == nil {
			fit = 1
		}
		if fit > best {
			w.name, best = string(name), fit
		}
	}
	if err := w.locate(w.name); err != nil {
		return err
	}
	fd, err := s.OpenAt(w.name, unix.O_PATH, 0)
	if err == unix.ENOENT {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	} else if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return fmt.Errorf("%w, or %s is no longer a regular file", errDamaged, ctl.Quote(w.name))
	}
	return w.follow(fd)
}

// giveUp leaves a dataset as it is, and keeps any old content where nothing removes it.
func (w *Write) giveUp(cause error) error {
	j := w.journal
	if w.saved == "" {
		j.log.Warn("an unfinished write is left as it is", "name", w.name, "cause", cause)
		return w.forget()
	}
	kept := path.Join(unrestoredDir, path.Base(w.id)+w.saved)
	err := inOrder(
		func() error { return j.private.MkdirAll(unrestoredDir, 0o700) },
		func() error { return j.private.Rename(w.id+w.saved, kept) },
		func() error { return errors.Join(j.sync(unrestoredDir), j.sync(".")) },
	)
	if err != nil {
		return err
	}
	j.log.Error("an unfinished write could not be undone; copy its old content back by hand",
		"name", w.name, "old_content", path.Join(dataset.StateDir, kept), "cause", cause)
	return w.forget()
}
