package txn

import (
	"cmp"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/versions"
)

// A target is a name that is about to change.
type target struct {
	place
	name string
	// st describes what is there, or is nil.
	st *unix.Stat_t
	// parent is the directory that holds it.
	parent unix.Stat_t
}

// at runs a change of a name. The caller has t.mu.
func (t *Txn) at(name string, change func(*target) error) error {
	if err := t.refusal(); err != nil {
		return err
	}
	at, err := t.open(name)
	if err != nil {
		return err
	}
	defer at.close()
	to := &target{place: at, name: name}
	to.st, err = at.stat()
	if err := cmp.Or(err, unix.Fstat(at.dir, &to.parent)); err != nil {
		return err
	}
	if err := t.touches(name, to.parent.Dev); err != nil {
		return err
	}
	return change(to)
}

// changeName is at within changeNames.
func (t *Txn) changeName(name string, change func(*target) error) error {
	return t.changeNames(func() error { return t.at(name, change) })
}

// Create calls create, which makes a file of any kind at a name, or links one there.
func (t *Txn) Create(name string, create func() error) error {
	return t.changeName(name, func(to *target) error { return t.create(to, create) })
}

func (t *Txn) create(to *target, create func() error) error {
	if to.st != nil { // a rollback would remove it
		return unix.EEXIST
	}
	if err := t.noteListing(to); err != nil {
		return err
	}
	return t.apply(Record{Op: Created, Name: to.name}, func(index int) error {
		if err := create(); err != nil {
			return err
		}
		// A file that cannot be examined is saved like an old one, which does no harm.
		if st, _ := to.stat(); st != nil && (isDir(st) || st.Nlink == 1) {
			t.setFile(IDOf(st), fileState{own: true})
			t.records[index].Dir = isDir(st)
		}
		return nil
	})
}

// owns reports whether a file can go for good, since the transaction has made it. A
// directory cannot: to undo what was done inside it may need it.
func (t *Txn) owns(st *unix.Stat_t) bool { return !isDir(st) && t.files[IDOf(st)].own }

// Disown comes before a file gets a name outside the transaction. There it can be removed
// unseen, and another file get its number. Disown reports whether t had made it.
func (t *Txn) Disown(st *unix.Stat_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	owned := t.owns(st)
	if owned {
		t.forget(st)
	}
	return owned
}

// forget drops what is known of a file that has gone, since another may get its number.
func (t *Txn) forget(st *unix.Stat_t) {
	for level := t; level != nil; level = level.parent {
		level.dropFile(IDOf(st))
	}
}

// Remove removes a file or an empty directory.
func (t *Txn) Remove(name string) error {
	return t.changeName(name, func(victim *target) error {
		if victim.st == nil {
			return unix.ENOENT
		}
		if err := victim.checkEmpty(); err != nil {
			return err
		}
		if err := t.noteListing(victim); err != nil {
			return err
		}
		if t.owns(victim.st) {
			return t.overwriteOwn(victim, victim.remove)
		}
		return t.saving(Record{Op: Removed}, victim, func(slot place) error {
			return t.withRoom(func() error { return t.move(victim.place, slot, victim.st) })
		})
	})
}

// overwriteOwn runs a step that takes a name from a file that the transaction owns.
func (t *Txn) overwriteOwn(victim *target, step func() error) error {
	if victim.st.Nlink > 1 {
		return step()
	}
	t.forget(victim.st) // first, since a successor must not take the next file with its number for this one
	err := step()
	if err != nil {
		t.setFile(IDOf(victim.st), fileState{own: true})
	}
	return err
}

func (victim *target) checkEmpty() error {
	if !isDir(victim.st) {
		return nil
	}
	names, err := victim.list(1)
	if err == unix.EACCES && unix.Fchmodat(victim.dir, victim.base, 0o700, 0) == nil {
		names, err = victim.list(1)
		_ = unix.Fchmodat(victim.dir, victim.base, victim.st.Mode&0o7777, 0) // it has just worked
	}
	if len(names) > 0 {
		return unix.ENOTEMPTY
	}
	return err
}

// saving journals and runs a step that moves a file into a slot of the journal.
func (t *Txn) saving(r Record, victim *target, step func(slot place) error) error {
	r.Name, r.Dir, r.Reach = victim.name, isDir(victim.st), t.reachOf(victim.name)
	if r.Dir { // it will be no version, so 'dsfs undo --job' has to make it again
		if fd, err := victim.open(unix.O_PATH); err == nil {
			r.Attrs, _ = readAttrs(fd, victim.st) // without them it comes back private
			_ = unix.Close(fd)
		}
	} else if victim.st.Nlink > 1 { // and it has to know if the file was changed through another name
		r.Inode = victim.st.Ino
	}
	return t.apply(r, func(index int) error {
		slot := t.slot(index, oldSuffix)
		if err := step(slot); err != nil {
			return err
		}
		if st, _ := slot.stat(); st != nil && IDOf(st) == IDOf(victim.st) {
			t.aside[IDOf(st)] = index
		} else { // it was copied
			t.forget(victim.st)
		}
		return nil
	})
}

// A reachMemo is the Reach of the names in one directory.
type reachMemo struct {
	dir   string
	reach versions.Reach
}

// reachOf returns who can get to a name now, if its directories may be gone by the commit.
func (t *shared) reachOf(name string) versions.Reach {
	if !t.header.Tree {
		return ""
	}
	if dir := path.Dir(name); t.lastReach.dir != dir {
		t.lastReach = reachMemo{dir, t.journal.versions.Reach(name)}
	}
	return t.lastReach.reach
}

// Rename is renameat2(2), with no flag or with RENAME_NOREPLACE or RENAME_EXCHANGE.
func (t *Txn) Rename(from, to string, flags uint) error {
	switch flags {
	case 0, unix.RENAME_NOREPLACE:
		return t.changeNames(func() error { return t.rename(from, to, flags == 0) })
	case unix.RENAME_EXCHANGE:
		return t.changeNames(func() error { return t.exchange(from, to) })
	}
	return unix.EINVAL
}

func (t *Txn) rename(fromName, toName string, mayReplace bool) error {
	return t.at(fromName, func(from *target) error {
		return t.at(toName, func(to *target) error {
			if err := checkRename(from, to, mayReplace); err != nil || to.st != nil && IDOf(from.st) == IDOf(to.st) {
				return err
			}
			if err := cmp.Or(t.noteListing(from), t.noteListing(to)); err != nil {
				return err
			}
			t.lastReach = reachMemo{}
			r := Record{Op: Renamed, Name: fromName, To: toName, Dir: isDir(from.st), Own: t.owns(from.st)}
			rename := func() error { return t.apply(r, func(int) error { return from.renameTo(to.place) }) }
			switch {
			case to.st == nil:
				return rename()
			case t.owns(to.st):
				return t.overwriteOwn(to, rename)
			}
			return t.saving(Record{Op: Removed}, to, func(slot place) error { return t.displace(to.place, slot, to.st, rename) })
		})
	})
}

// checkRename makes the checks of rename(2) that moving the old file aside would evade.
func checkRename(from, to *target, mayReplace bool) error {
	_, intoItself := rebase(to.name, from.name, "")
	switch {
	case from.st == nil:
		return unix.ENOENT
	case intoItself && from.name != to.name:
		return unix.EINVAL
	case to.st == nil:
		return nil
	case !mayReplace:
		return unix.EEXIST
	case IDOf(from.st) == IDOf(to.st):
		return nil
	case isDir(from.st) && !isDir(to.st):
		return unix.ENOTDIR
	case isDir(to.st) && !isDir(from.st):
		return unix.EISDIR
	}
	return to.checkEmpty()
}

// exchange makes three renames. After a crash the names would not show whether a
// true exchange had been made, and they do show that of each rename.
func (t *Txn) exchange(a, b string) error {
	for _, pair := range [][2]string{{a, b}, {b, a}} {
		if _, err := t.journal.store.Stat(pair[0]); err != nil || a == b {
			return err
		} else if _, nested := rebase(pair[0], pair[1], ""); nested {
			return unix.EINVAL
		}
	}
	aside := path.Join(path.Dir(a), t.stageName())
	moves := [][2]string{{a, aside}, {b, a}, {aside, b}}
	for i, move := range moves {
		err := t.rename(move[0], move[1], false)
		if err == nil {
			continue
		}
		for i--; i >= 0; i-- {
			if t.rename(moves[i][1], moves[i][0], false) != nil {
				t.doomed = errHalfDone
			}
		}
		return err
	}
	return nil
}

// stageName is what a file is called, in a user's directory, between two steps of one change.
func (t *shared) stageName() string { return dataset.StateDir + "." + path.Base(t.path) }

// Replace gives a name to a regular file that has none, in one step. fd has it open.
func (t *Txn) Replace(name string, fd int) error {
	return t.changeName(name, func(to *target) error {
		if to.st == nil {
			return t.create(to, func() error { return to.link(fd) })
		}
		if isDir(to.st) {
			return unix.EISDIR
		}
		if err := t.noteListing(to); err != nil {
			return err
		}
		// A link cannot replace a name, so the file first gets another.
		stage := t.slot(len(t.records), tempSuffix)
		err := t.acrossProjects(func() error { return stage.link(fd) })
		if err == unix.EXDEV { // another filesystem is mounted within the store
			stage = place{to.dir, t.stageName()}
			err = stage.link(fd)
		}
		if err != nil {
			return err
		}
		return t.replace(Record{Op: Replaced}, to, stage)
	})
}

// replace renames a new file over a target. If that fails, it removes the new file.
func (t *Txn) replace(r Record, to *target, stage place) error {
	fresh, err := stage.stat()
	rename := func() error { return stage.renameTo(to.place) }
	if err == nil && t.owns(to.st) {
		err = t.overwriteOwn(to, rename)
	} else if err == nil {
		err = t.saving(r, to, func(slot place) error { return t.displace(to.place, slot, to.st, rename) })
	}
	if err != nil {
		_ = stage.remove() // or else End will
		return err
	}
	t.setFile(IDOf(fresh), fileState{own: true})
	return nil
}
