package txn

import (
	"cmp"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A reason says why a name is left as it is. Trying again would not help.
type reason string

func (r reason) Error() string { return string(r) }

const (
	errSpared      reason = "another program has written it too"
	errChanged     reason = "it has been changed since the crash"
	errOccupied    reason = "something else has taken its name"
	errNotEmpty    reason = "it is a directory with other programs' files in it"
	errNoDirectory reason = "its directory has gone"
	errForbidden   reason = "its directory has been replaced by one that the user may not write"
	errCopyMissing reason = "its saved content is missing"
	errCopyDamaged reason = "its saved copy has been altered"
)

// An inverse is the work of taking back one record.
type inverse struct {
	*shared
	*Record
	index int
	// at is where the file is now, and st describes it, or is nil if nothing is there.
	at place
	st *unix.Stat_t
}

// undo takes back one record. It can be repeated, until an earlier one is undone.
// The caller has t.mu.
func (t *shared) undo(index int) error {
	u := &inverse{shared: t, Record: &t.records[index], index: index}
	name := cmp.Or(u.To, u.Name)
	err := u.run(name)
	t.journal.crashPoint()
	why, isReason := errors.AsType[reason](err)
	if !isReason {
		return err
	}
	if !slices.ContainsFunc(t.left[max(0, len(t.left)-8):], func(l Left) bool { return l.Name == name }) {
		t.left = append(t.left, Left{Name: name, Why: string(why)})
		t.remember()
	}
	return nil
}

func (u *inverse) run(name string) (err error) {
	if u.Saved > 0 {
		u.at = u.slot(u.Saved-1, oldSuffix)
	} else {
		u.at, err = u.locate(name)
		if err != nil {
			return u.ifGone(err)
		}
		defer u.at.close()
	}
	u.st, err = u.at.stat()
	switch {
	case err != nil:
		return err
	case u.Op == Listed:
		return u.undoListed()
	case u.spared[name]:
		return errSpared
	case u.st != nil && !isDir(u.st) && u.outsider != nil && u.outsider(u.st):
		return errChanged
	}
	if err := u.apply(); err != nil || u.ordered {
		return err
	}
	return store.SyncParent(u.journal.store, u.at.dir)
}

func (u *inverse) apply() error {
	switch u.Op {
	case Created:
		return u.discard()
	case Removed:
		return u.undoRemoved()
	case Renamed:
		return u.undoRenamed()
	case Replaced, Updated:
		return u.putBack()
	default:
		return u.undoAttributes()
	}
}

// ifGone accounts for a name whose directory cannot be opened.
func (u *inverse) ifGone(err error) error {
	if err != unix.ENOENT && err != unix.ENOTDIR && err != unix.ELOOP {
		return err
	}
	if saved, _ := u.slot(u.index, oldSuffix).stat(); saved != nil {
		return errNoDirectory
	}
	return nil
}

// locate opens the directory of a record's name. A snapshot's may have been removed or
// replaced meanwhile, and the rollback must then do no more than its user could.
func (u *inverse) locate(name string) (place, error) {
	at, err := u.open(name)
	if u.Snapshot == nil {
		return at, err
	}
	user := u.header.User
	if err == unix.ENOENT && u.Op == Updated {
		if user.Do(func() error { return u.makeDirs(path.Dir(name)) }) == nil {
			at, err = u.open(name)
		}
	}
	var dir unix.Stat_t
	if err != nil || unix.Fstat(at.dir, &dir) == nil && dir.Ino == u.Snapshot.Directory {
		return at, err
	}
	err = user.Do(func() error {
		return unix.Faccessat2(at.dir, "", unix.W_OK|unix.X_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
	})
	there, _ := at.stat()
	if err != nil || dir.Mode&unix.S_ISVTX != 0 && user.Differs() && there != nil && there.Uid != user.UID {
		at.close()
		return at, errForbidden
	}
	return at, nil
}

func (u *inverse) makeDirs(name string) error {
	at, err := u.open(name)
	if err == unix.ENOENT && name != "." {
		if err := u.makeDirs(path.Dir(name)); err != nil {
			return err
		}
		at, err = u.open(name)
	}
	if err != nil {
		return err
	}
	defer at.close()
	if err := unix.Mkdirat(at.dir, at.base, store.ApplyUmask(at.dir, 0o777, u.Snapshot.Umask)); err != nil {
		return err
	}
	return store.SyncParent(u.journal.store, at.dir)
}

// discard takes away what the transaction has put at the name.
func (u *inverse) discard() error {
	if u.st == nil {
		return nil
	}
	if !u.worthKeeping() {
		err := u.at.remove()
		if err == unix.ENOTEMPTY || err == unix.EEXIST {
			return errNotEmpty
		}
		return err
	}
	slot := u.slot(u.index, newSuffix)
	_ = slot.remove() // an earlier attempt may have left a link or a copy
	err := u.move(u.at, slot, u.st)
	if store.Full(err) {
		u.notKept(err)
		return u.at.remove()
	}
	return err
}

func (u *inverse) worthKeeping() bool {
	return (isRegular(u.st) || isSymlink(u.st)) && u.st.Size > 0 && !u.keepsNothing
}

func (u *inverse) notKept(cause error) {
	u.journal.log.Warn("what a failed write had written could not be kept", "name", u.Name, "error", cause)
}

// saved returns the record's saved file. If that has rightly gone, it returns nil and no error.
func (u *inverse) saved() (place, *unix.Stat_t, error) {
	slot := u.slot(u.index, oldSuffix)
	st, err := slot.stat()
	switch {
	case err != nil:
		return slot, nil, err
	case st == nil && !u.doubtful[u.index]:
		return slot, nil, errCopyMissing
	case st != nil && u.st != nil && IDOf(st) == IDOf(u.st): // it was linked, and then kept its name
		return slot, nil, slot.remove()
	}
	return slot, st, nil
}

func (u *inverse) undoRemoved() error {
	slot, st, err := u.saved()
	switch {
	case st == nil:
		return err
	case u.st != nil && isDir(st) && isDir(u.st):
		return nil
	case u.st != nil && u.doubtful[u.index] && attrsOf(st).Modified == attrsOf(u.st).Modified:
		return nil // the crash came in the middle of a move by copying
	case u.st != nil:
		return errOccupied
	}
	return u.move(slot, u.at, st)
}

func (u *inverse) undoRenamed() error {
	if u.st == nil {
		return nil
	}
	from, err := u.open(u.Name)
	if err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP {
		return errNoDirectory
	} else if err != nil {
		return err
	}
	defer from.close()
	switch there, err := from.stat(); {
	case err != nil || there != nil && u.doubtful[u.index]:
		return err
	case u.Own: // its content is kept under the name that it had last
		return u.discard()
	case there != nil:
		return errOccupied
	}
	if err := u.at.renameTo(from); err != nil || u.ordered {
		return err
	}
	return store.SyncParent(u.journal.store, from.dir)
}

func (u *inverse) undoListed() error {
	if u.st == nil || !isDir(u.st) || u.Sum == nil {
		return nil
	}
	// These times are a nicety, and no reason to keep a directory held.
	if sum, err := sumOfNames(u.at); err == nil && sum == *u.Sum {
		_ = u.withFile(u.Attrs.applyTimes)
	}
	return nil
}

func (u *inverse) withFile(use func(fd int) error) error {
	fd, err := u.at.open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd)
}
