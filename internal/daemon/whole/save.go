package whole

import (
	"errors"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// Protects reports whether the file may now be changed from an offset on.
func (w *Write) Protects(offset int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.protects(offset)
}

func (w *Write) protects(offset int64) bool { return offset >= w.intent.Size || w.saved != "" }

// Protect lets the caller change the file from an offset on. If that is within
// the old content, it copies all of that, once.
func (w *Write) Protect(offset int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.protects(offset) {
		return nil
	}
	j, temp := w.journal, w.id+tempSuffix
	saved, twin, err := w.newTwin()
	if err != nil {
		return err
	}
	defer saved.Close()
	defer j.private.Remove(temp) //nolint:errcheck // it has gone, unless something failed
	suffix := copySuffix
	if twin {
		suffix = oldSuffix
	}
	err = inOrder(
		func() error { return store.CopyContent(saved, w.file, w.fenced) },
		func() error { return w.asBefore(saved, twin) },
		func() error { return j.private.Rename(temp, w.id+suffix) },
		func() error { return j.sync(j.dir) },
	)
	if err == nil {
		w.saved = suffix
	}
	return err
}

// asBefore durably gives a file the size and time, and perhaps the mode, that the
// dataset had before the write.
func (w *Write) asBefore(file *os.File, withMode bool) error {
	fd := int(file.Fd())
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	if err == nil && st.Size > w.intent.Size {
		err = file.Truncate(w.intent.Size)
	}
	if err != nil {
		return err
	}
	// These are allowed only to the file's owner, and the content is what matters.
	_ = os.Chtimes(store.FDPath(fd), time.Time{}, time.Unix(0, w.intent.Modified))
	if withMode && st.Mode&0o7777 != w.intent.Mode {
		_ = unix.Fchmod(fd, w.intent.Mode)
	}
	return file.Sync()
}

// newTwin makes an empty file under the temporary name. twin reports whether it
// could stand in for the dataset: it has the same owner and attributes, it can be
// renamed there, and the dataset has no other name.
func (w *Write) newTwin() (file *os.File, twin bool, err error) {
	file, err = w.journal.private.OpenFile(w.id+tempSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, false, err
	}
	var old, fresh unix.Statx_t
	const wanted = unix.STATX_NLINK | unix.STATX_MNT_ID
	twin = errors.Join(
		unix.Statx(int(w.file.Fd()), "", unix.AT_EMPTY_PATH, wanted, &old),
		unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, wanted, &fresh),
		unix.Faccessat2(w.dir, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH),
	) == nil && old.Nlink == 1 && old.Mnt_id == fresh.Mnt_id && old.Dev_minor == fresh.Dev_minor
	if !twin {
		return file, false, nil
	}
	if store.CopyMetadata(store.User{}, int(file.Fd()), int(w.file.Fd())) != nil {
		return file, false, nil //nolint:nilerr // it is then only a copy
	}
	return file, true, nil
}

// Replace empties the file without copying it: it moves the file aside, and puts
// an empty twin in its place. It returns that, opened with flags, for the caller
// to close. If it returns -1 and no error, use Protect and truncate instead.
func (w *Write) Replace(flags int) (fd int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if info, err := w.file.Stat(); err != nil || w.protects(0) || info.Size() != w.intent.Size { // it has been appended to
		return -1, err
	}
	j := w.journal
	fresh, twin, err := w.newTwin()
	if err != nil {
		return -1, err
	}
	defer fresh.Close()
	defer j.private.Remove(w.id + tempSuffix) //nolint:errcheck // it has gone, unless something failed
	dir, err := j.private.Open(j.dir)
	if err != nil {
		return -1, err
	}
	defer dir.Close()
	intents, id := int(dir.Fd()), path.Base(w.id)
	fd, err = unix.Open(store.FDPath(int(fresh.Fd())), flags|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, nil // its mode has changed since it was opened
	}
	if !twin || unix.Linkat(unix.AT_FDCWD, store.FDPath(int(w.file.Fd())), intents, id+oldSuffix, unix.AT_SYMLINK_FOLLOW) != nil {
		_ = unix.Close(fd)
		return -1, nil
	}
	err = inOrder(dir.Sync, w.fenced, func() error { return unix.Renameat(intents, id+tempSuffix, w.dir, w.base) })
	if err == nil {
		w.saved = oldSuffix
		err = w.follow(fd)
	} else {
		_ = unix.Unlinkat(intents, id+oldSuffix, 0) // it is only a second name of the dataset
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
