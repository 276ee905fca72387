package txn

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// move takes a file or an empty directory, which st describes, into the journal or out
// of it. That is a rename where the filesystem allows one, and otherwise a copy.
func (t *shared) move(from, to place, st *unix.Stat_t) error {
	err := t.acrossProjects(func() error { return from.renameTo(to) })
	// To move a directory takes permission to write it, and to remove it does not.
	if err != unix.EXDEV && (err != unix.EACCES || !isDir(st)) {
		return err
	}
	err = t.withRoomToCopy(st, func() error { return t.duplicate(from, to, st) })
	if err == nil {
		err = store.SyncParent(t.journal.store, to.dir)
	}
	t.journal.crashPoint()
	if err == nil {
		err = from.remove()
	}
	if err != nil && err != unix.EEXIST {
		_ = to.remove() // the original is still there
	}
	return err
}

// duplicate makes a copy of a file of any kind, or of an empty directory.
func (t *shared) duplicate(from, to place, st *unix.Stat_t) error {
	original, err := from.open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(original)
	attrs, err := readAttrs(original, st)
	if err != nil {
		return err
	}
	if isRegular(st) {
		return t.duplicateFile(original, to, attrs)
	}
	if err := makeLike(original, to, st); err != nil {
		return err
	}
	if isDir(st) {
		copyProject(from, to)
	}
	made, err := to.open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(made)
	return attrs.ApplyTo(made)
}

func makeLike(original int, to place, st *unix.Stat_t) error {
	switch {
	case isDir(st):
		return unix.Mkdirat(to.dir, to.base, 0o700)
	case isSymlink(st):
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(original, "", target)
		if err != nil {
			return err
		}
		return unix.Symlinkat(string(target[:n]), to.dir, to.base)
	}
	return unix.Mknodat(to.dir, to.base, st.Mode, int(st.Rdev))
}

// duplicateFile gives the copy its name only once it is whole.
func (t *shared) duplicateFile(original int, to place, attrs *Attrs) error {
	from, err := reopen(original, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	temp, err := t.journal.store.CreateTemp(store.User{}, to.dir, 0o600)
	if err != nil {
		return err
	}
	defer temp.Discard()
	file, err := reopen(temp.FD, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := store.CopyContent(file, from, t.goesOn); err != nil {
		return bare(err)
	}
	if err := cmp.Or(attrs.ApplyTo(temp.FD), unix.Fsync(temp.FD)); err != nil {
		return err
	}
	return temp.Link(to.dir, to.base)
}

// goesOn is called during a long copy, which stops if it fails.
func (t *shared) goesOn() error {
	t.journal.pulse.beat()
	return t.fenced()
}

// displace puts the file at a place into a slot, and runs a step that gives the place to
// another. Where it can, it links the file, so that the name never leads nowhere.
func (t *shared) displace(at, slot place, st *unix.Stat_t, step func() error) error {
	linked := t.acrossProjects(func() error { return at.linkTo(slot) }) == nil
	if !linked {
		if err := t.move(at, slot, st); err != nil {
			return err
		}
	}
	t.journal.crashPoint()
	err := t.order()
	if err == nil {
		err = step()
	}
	if err == nil {
		return nil
	}
	var back error
	if linked {
		back = slot.remove()
	} else {
		back = t.move(slot, at, st)
	}
	if back != nil {
		t.doomed = errHalfDone
	}
	return err
}
