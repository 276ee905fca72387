package store

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

// Publish atomically makes the file the dataset called name, if the user may.
// A dataset that it replaces passes on its permissions, its record attributes
// and, if it can, its owner. With inPlace it must pass on its owner, and every
// extended attribute.
//
// The content is on the disk before it has the name. A replacement is durable
// when Publish returns, and a new name a moment later.
//
// Publish runs the one step that changes the name through commit, so that the
// caller can keep its own view of names in step without waiting for the disk.
func (t *Temp) Publish(u User, name string, inPlace bool, commit func(step func() error) error) error {
	var dir int
	var base string
	err := u.Do(func() (err error) {
		dir, base, err = t.store.openParent(name)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	old, err := openBeneath(dir, base, unix.O_PATH, 0)
	if err == unix.ENOENT {
		_, err = t.name(dir, commit, func() error { return u.Do(func() error { return t.Link(dir, base) }) })
		return err
	} else if err != nil {
		return err
	}
	defer unix.Close(old)
	if err := mayReplace(u, dir, old); err != nil {
		return err
	}
	if err := inherit(u, t.FD, old, inPlace); err != nil {
		return err
	}
	flush, err := t.name(dir, commit, func() error { return t.replace(dir, base) })
	if err != nil {
		return err
	}
	return flush.wait()
}

func (t *Temp) flush() error {
	alone := func() error { return unix.Fsync(t.FD) }
	if t.resumed { // a shared flush under the last daemon may have taken its error
		return alone()
	}
	return t.store.Flush(t.FD, false, alone)
}

// name flushes the file, runs the step that names it in dir, and schedules the
// flush of dir. A file that was named first could be empty after a power cut.
func (t *Temp) name(dir int, commit func(step func() error) error, step func() error) (*dirFlush, error) {
	if err := t.flush(); err != nil {
		return nil, err
	}
	if err := commit(step); err != nil {
		return nil, err
	}
	return t.store.flusher.schedule(dir, func(dir int) error { return SyncParent(t.store, dir) })
}

// mayReplace makes rename(2)'s checks, since the rename itself starts from a
// directory that is closed to the user.
func mayReplace(u User, dir, old int) error {
	var parent, file unix.Stat_t
	if err := errors.Join(unix.Fstat(dir, &parent), unix.Fstat(old, &file)); err != nil {
		return err
	}
	switch {
	case file.Mode&unix.S_IFMT == unix.S_IFDIR:
		return unix.EISDIR
	case file.Mode&unix.S_IFMT != unix.S_IFREG:
		return fmt.Errorf("it is not a regular file: %w", unix.EINVAL)
	case u.barredBySticky(parent, file):
		return unix.EPERM
	}
	return u.Do(func() error {
		return errors.Join(
			unix.Faccessat2(dir, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH),
			unix.Faccessat2(old, "", unix.W_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH))
	})
}

// barredBySticky reports whether a directory's sticky bit keeps the user from
// removing a file.
func (u User) barredBySticky(dir, file unix.Stat_t) bool {
	return dir.Mode&unix.S_ISVTX != 0 && u.UID != 0 && u.UID != dir.Uid && u.UID != file.Uid
}

// replace renames the file over base. A link cannot replace a name, so the
// file first gets one where no user sees it and the next mount would clear it.
func (t *Temp) replace(dir int, base string) error {
	var st unix.Stat_t
	if err := unix.Fstat(t.FD, &st); err != nil {
		return err
	}
	// A successor that repeats this uses the link that the last daemon made.
	stage := fmt.Sprintf("%d-%d", st.Dev, st.Ino)
	err := t.store.inTempDir(func(temps int) error { return t.linkAndRename(temps, stage, dir, base) })
	if err == unix.EXDEV { // another filesystem is mounted within the store
		err = t.linkAndRename(dir, dataset.StateDir+"."+stage, dir, base)
	}
	return err
}

// isAt reports whether a name in a directory leads to the file.
func (t *Temp) isAt(dir int, base string) bool {
	var st unix.Stat_t
	return unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && t.Is(&st)
}

// Is reports whether st describes the file.
func (t *Temp) Is(st *unix.Stat_t) bool {
	var own unix.Stat_t
	return unix.Fstat(t.FD, &own) == nil && own.Dev == st.Dev && own.Ino == st.Ino
}

func (t *Temp) linkAndRename(stageDir int, stage string, dir int, base string) error {
	if err := t.Link(stageDir, stage); err != nil && (err != unix.EEXIST || !t.isAt(stageDir, stage)) {
		return err
	}
	err := unix.Renameat(stageDir, stage, dir, base)
	if err != nil {
		_ = unix.Unlinkat(stageDir, stage, 0)
	}
	return err
}
