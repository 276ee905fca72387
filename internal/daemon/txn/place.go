package txn

import (
	"errors"
	"io"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// The files of record N in a transaction's directory are N and one of these.
const (
	// oldSuffix marks what the record has saved.
	oldSuffix = ".old"
	// newSuffix marks what undoing the record has taken away.
	newSuffix = ".new"
	// tempSuffix marks a file that is not yet complete, or not yet in its place.
	tempSuffix = ".tmp"
	// stuckSuffix marks a record that a rollback has passed but could not undo.
	stuckSuffix = ".stuck"
)

// A place is a name in an open directory.
type place struct {
	dir  int
	base string
}

// open returns the place of a name, which the caller must close.
func (t *shared) open(name string) (place, error) {
	dir, err := t.journal.store.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	return place{dir, path.Base(name)}, err
}

// slot returns the place of one of a record's files. It is not to be closed.
func (t *shared) slot(index int, suffix string) place {
	return place{t.dir, strconv.Itoa(index) + suffix}
}

func (p place) close() { _ = unix.Close(p.dir) }

// stat returns nil if nothing is there.
func (p place) stat() (*unix.Stat_t, error) {
	st := new(unix.Stat_t)
	if err := unix.Fstatat(p.dir, p.base, st, unix.AT_SYMLINK_NOFOLLOW); err == unix.ENOENT {
		return nil, nil //nolint:nilnil // a missing file is an answer
	} else if err != nil {
		return nil, err
	}
	return st, nil
}

func (p place) open(flags int) (int, error) {
	return unix.Openat(p.dir, p.base, flags|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
}

func (p place) renameTo(to place) error { return unix.Renameat(p.dir, p.base, to.dir, to.base) }
func (p place) linkTo(to place) error   { return unix.Linkat(p.dir, p.base, to.dir, to.base, 0) }

// link gives the place to the file that fd has open.
func (p place) link(fd int) error {
	return unix.Linkat(unix.AT_FDCWD, store.FDPath(fd), p.dir, p.base, unix.AT_SYMLINK_FOLLOW)
}

// remove removes a file or an empty directory. It is no error if nothing is there.
func (p place) remove() error {
	err := unix.Unlinkat(p.dir, p.base, 0)
	if err == unix.EISDIR {
		err = unix.Unlinkat(p.dir, p.base, unix.AT_REMOVEDIR)
	}
	if err == unix.ENOENT {
		return nil
	}
	return err
}

// list returns at most limit names in the directory at a place, or all if limit is 0.
func (p place) list(limit int) ([]string, error) {
	fd, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), p.base)
	defer dir.Close()
	names, err := dir.Readdirnames(limit)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return names, bare(err)
}

// reopen opens the regular file that fd has open, perhaps with O_PATH. A daemon that
// is not root may have to lend itself the permission, as the file's owner.
func reopen(fd, access int) (*os.File, error) {
	name := store.FDPath(fd)
	file, err := os.OpenFile(name, access, 0)
	var st unix.Stat_t
	if !errors.Is(err, unix.EACCES) || unix.Fstat(fd, &st) != nil || unix.Chmod(name, st.Mode&0o7777|0o600) != nil {
		return file, bare(err)
	}
	file, err = os.OpenFile(name, access, 0)
	_ = unix.Chmod(name, st.Mode&0o7777) // it has just worked
	return file, bare(err)
}

func (p place) openFile(access int) (*os.File, error) {
	fd, err := p.open(unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	} else if !isRegular(&st) {
		return nil, unix.EINVAL
	}
	return reopen(fd, access)
}
