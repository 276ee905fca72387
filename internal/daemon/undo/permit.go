package undo

import (
	"cmp"
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// access asks the backing filesystem whether the user has some rights on a name.
func (r *request) access(name string, want uint32) error {
	return r.user.Do(func() error {
		fd, err := r.Store.OpenAt(name, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return unix.Faccessat2(fd, "", want, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
	})
}

func (r *request) owns(st *unix.Stat_t) bool { return r.user.UID == 0 || r.user.UID == st.Uid }

// mayRename reports why the user could not create, remove or rename a name. If its
// directory is missing, the user must be able to make that.
func (r *request) mayRename(name string) error {
	dir := path.Dir(name)
	err := r.access(dir, unix.W_OK|unix.X_OK)
	if err == unix.ENOENT && dir != "." {
		return r.mayRename(dir)
	}
	parent, unseen := r.Store.Stat(dir)
	// A job may have made a directory and then made it read-only, as tar does.
	if r.Action == ctl.UndoJob && unseen == nil && r.owns(&parent) {
		return r.access(dir, unix.F_OK)
	}
	err = cmp.Or(err, unseen)
	if err != nil || parent.Mode&unix.S_ISVTX == 0 || r.owns(&parent) {
		return err
	}
	if st, err := r.Store.Stat(name); err == nil && !r.owns(&st) {
		return unix.EPERM
	}
	return nil
}

// mayChange reports why the user could neither write a file nor replace it.
func (r *request) mayChange(name string) error {
	if r.access(name, unix.W_OK) == nil {
		return nil
	}
	return cannot(name, r.mayRename(name))
}

// cannot says which name an error is about.
func cannot(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot change %s: %w", ctl.Quote(name), err)
}
