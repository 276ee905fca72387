package store

import (
	"context"
	"errors"
	"os"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/fault"
)

// savedDir, in an allocation's directory, has a copy of each dataset that may
// be restored, named by its index in the intent. It belongs to the job's user,
// who cannot reach it, so that the kernel judges the rename out of it as theirs.
const savedDir = "saved"

// save durably copies the datasets that may be restored.
func (a *Allocation) save(ctx context.Context) error {
	st, u, dir := &a.store.state, a.intent.Job.User, path.Join(a.dir, savedDir)
	for i := range a.intent.Entries {
		e := &a.intent.Entries[i]
		if !e.restores(Abnormal) {
			continue
		}
		err := st.dir.MkdirAll(dir, 0o700)
		if err == nil && u.Differs() {
			err = st.dir.Chown(dir, int(u.UID), -1)
		}
		if err == nil {
			err = a.saveCopy(ctx, e, path.Join(dir, strconv.Itoa(i)))
		}
		if err == nil {
			err = st.sync(dir)
		}
		if err != nil {
			return e.wrap("save a copy of", withoutPath(err))
		}
	}
	return nil
}

func (a *Allocation) saveCopy(ctx context.Context, e *entry, name string) error {
	from, st, err := a.openDataset(*e, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := a.store.state.dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := CopyContent(to, from, func() error { return context.Cause(ctx) }); err != nil {
		return err
	}
	e.Saved, err = describeCopy(to)
	if err != nil {
		return err
	}
	// The copy can take the original's place only if it can be made just like
	// it, and no other name leads to the original.
	if CopyMetadata(a.intent.Job.User, int(to.Fd()), int(from.Fd())) != nil || st.Nlink > 1 {
		e.InPlace = st.Ino
	}
	if err := unix.UtimesNano(FDPath(int(to.Fd())), []unix.Timespec{st.Atim, st.Mtim}); err != nil {
		return err
	}
	return to.Sync()
}

// openDataset opens a regular file as the job's user.
func (a *Allocation) openDataset(e entry, flags int) (file *os.File, st unix.Stat_t, err error) {
	err = a.intent.Job.User.Do(func() error {
		var mode uint32
		if flags&unix.O_CREAT != 0 {
			mode = 0o600
		}
		fd, err := a.store.OpenAt(string(e.Dataset), flags|unix.O_NONBLOCK, mode)
		if err != nil {
			return err
		}
		err = unix.Fstat(fd, &st)
		if err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			_ = unix.Close(fd)
			return errors.Join(err, fault.New(unix.EINVAL, "it is not a regular file"))
		}
		file = os.NewFile(uintptr(fd), string(e.Dataset))
		return nil
	})
	return file, st, err
}

// restore puts a saved copy back. It renames the copy into place if it can:
// that is atomic, needs no space, and leaves behind any process of the job that
// still has the dataset open.
func (a *Allocation) restore(i int) error {
	e, saved := a.intent.Entries[i], path.Join(a.dir, savedDir)
	name := string(e.Dataset)
	from, err := a.store.state.dir.Open(path.Join(saved, strconv.Itoa(i)))
	if errors.Is(err, os.ErrNotExist) {
		return a.alreadyRestored(e)
	} else if err != nil {
		return err
	}
	defer from.Close()
	if err := e.Saved.check(from); err != nil {
		return err
	}
	// Those that were there before the job have entries of their own.
	if err := a.store.removeKeys(a.intent.Job, name, a.Datasets); err != nil {
		return err
	}
	if st, err := a.store.Stat(name); err == nil && st.Ino == e.InPlace {
		if alone, err := a.overwrite(e, from); alone && err == nil {
			return nil
		}
	}
	if err := a.fenced(); err != nil {
		return err
	}
	err = a.renameBack(saved, strconv.Itoa(i), name)
	if err == unix.EACCES || err == unix.EPERM || err == unix.EXDEV || err == unix.EBUSY {
		_, err = a.overwrite(e, from)
	}
	return withoutPath(err)
}

func (a *Allocation) renameBack(saved, copyName, name string) error {
	from, err := a.store.state.dir.Open(saved)
	if err != nil {
		return err
	}
	defer from.Close()
	var dir int
	err = a.intent.Job.User.Do(func() (err error) {
		dir, err = a.makeDir(path.Dir(name))
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	err = a.store.change(a.intent.Job, name, func() error { return unix.Renameat(int(from.Fd()), copyName, dir, path.Base(name)) })
	if err != nil {
		return err
	}
	return syncParent(dir, int(from.Fd()))
}

// makeDir opens a directory with O_PATH, making it again if the job removed it.
func (a *Allocation) makeDir(name string) (int, error) {
	fd, err := a.store.OpenAt(name, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != unix.ENOENT || name == "." {
		return fd, err
	}
	parent, err := a.makeDir(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, path.Base(name), ApplyUmask(parent, 0o777, a.intent.Job.Umask)); err != nil {
		return -1, err
	}
	if err := a.store.syncAll(); err != nil {
		return -1, err
	}
	return openBeneath(parent, path.Base(name), unix.O_PATH|unix.O_DIRECTORY, 0)
}

// overwrite restores content into the dataset's own inode, and reports whether
// nothing else had that open.
func (a *Allocation) overwrite(e entry, from *os.File) (alone bool, err error) {
	to, _, err := a.openDataset(e, unix.O_WRONLY)
	if err == unix.ENOENT {
		to, _, err = a.openDataset(e, unix.O_WRONLY|unix.O_CREAT)
	}
	if err != nil {
		return false, err
	}
	defer to.Close()
	// The daemon's flock on an open file lasts as long as any process can
	// write to it, and the kernel reports a close a little after the fact.
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		alone = unix.Flock(int(to.Fd()), unix.LOCK_EX|unix.LOCK_NB) != unix.EWOULDBLOCK
		if alone || time.Now().After(deadline) {
			break
		}
	}
	err = a.intent.Job.User.Do(func() error {
		if err := CopyContent(to, from, a.fenced); err != nil {
			return err
		}
		if err := copyXattrs(int(from.Fd()), int(to.Fd()), isRecordAttr); err != nil {
			return err
		}
		if saved, err := from.Stat(); err == nil { // only its owner may set a file's times
			_ = os.Chtimes(FDPath(int(to.Fd())), time.Time{}, saved.ModTime())
		}
		return to.Sync()
	})
	return alone, a.store.commit(string(e.Dataset), func() error { return err })
}

// withoutPath drops the name of a private file from an error.
func withoutPath(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok && errno != unix.EINVAL {
		return errno
	}
	return err
}
