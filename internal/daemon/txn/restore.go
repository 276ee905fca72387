package txn

import (
	"cmp"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// putBack gives a name its saved content again. It renames the saved file into place if
// it can: that is atomic, needs no space, and leaves behind any process that still has
// the new file open.
func (u *inverse) putBack() error {
	slot, st, err := u.saved()
	if st == nil {
		return err
	}
	if err := u.checkCopy(slot, st); err != nil {
		return err
	}
	switch {
	case u.st == nil:
		return u.move(slot, u.at, st)
	case isDir(u.st):
		return errOccupied
	}
	canCopy := isRegular(u.st) && isRegular(st)
	if u.InPlace && canCopy && (u.Inode == 0 || u.Inode == u.st.Ino) {
		if alone, err := u.copyBack(slot, st); err != nil || alone {
			return u.dropCopy(slot, err)
		}
	}
	err = u.renameBack(slot, st)
	if canCopy && (err == unix.EACCES || err == unix.EPERM || err == unix.EXDEV || err == unix.EBUSY) {
		_, err = u.copyBack(slot, st)
		return u.dropCopy(slot, err)
	}
	return err
}

// dropCopy removes a saved copy that has been copied back, unless that has failed.
func (u *inverse) dropCopy(slot place, failure error) error {
	if failure != nil {
		return failure
	}
	u.journal.crashPoint()
	return slot.remove()
}

// checkCopy keeps a damaged copy from taking a dataset's place.
func (u *inverse) checkCopy(slot place, st *unix.Stat_t) error {
	// The first release described a saved copy in no way.
	if u.Op != Updated || u.Sum == nil && u.Snapshot != nil {
		return nil
	}
	if st.Size != u.Size || !isRegular(st) {
		return errCopyDamaged
	} else if u.Sum == nil {
		return nil
	}
	file, err := slot.openFile(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	sum, err := checksum(file, st.Size)
	if err == nil && sum != *u.Sum {
		return errCopyDamaged
	}
	return err
}

// untouched reports whether a snapshot's file is surely as it was.
func (u *inverse) untouched() bool {
	return u.Snapshot != nil && u.st.Ino == u.Inode && u.st.Ctim.Nano() == u.Snapshot.Changed && u.st.Size == u.Size
}

func (u *inverse) renameBack(slot place, st *unix.Stat_t) error {
	rename := func() error { return slot.renameTo(u.at) }
	if !u.worthKeeping() || u.untouched() {
		return rename()
	}
	kept := u.slot(u.index, newSuffix)
	_ = kept.remove() // an earlier attempt may have left a link or a copy
	err := u.displace(u.at, kept, u.st, func() error {
		if there, _ := u.at.stat(); there == nil {
			return u.move(slot, u.at, st)
		}
		return rename()
	})
	if store.Full(err) {
		u.notKept(err)
		return rename()
	}
	return err
}

// copyBack restores content into the file's own inode, and reports whether no process
// is left that could write to that.
func (u *inverse) copyBack(slot place, st *unix.Stat_t) (alone bool, err error) {
	from, err := slot.openFile(os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer from.Close()
	to, err := u.at.openFile(os.O_RDWR)
	if err != nil {
		return false, err
	}
	defer to.Close()
	alone = u.Snapshot == nil || awaitWriters(to)
	if !u.untouched() {
		u.keepCopy(to, 0)
	}
	copyAll := func() error { return withoutPath(store.CopyContent(to, from, u.goesOn)) }
	err = u.withRoomToCopy(st, copyAll)
	if store.Full(err) && u.slot(u.index, newSuffix).remove() == nil {
		u.notKept(err)
		err = copyAll()
	}
	if err != nil {
		return false, err
	}
	u.journal.crashPoint()
	return alone, cmp.Or(u.likeSaved(to, from, st), bare(to.Sync()))
}

// likeSaved gives a file the attributes of its saved content, as far as those are true.
func (u *inverse) likeSaved(to, saved *os.File, st *unix.Stat_t) error {
	if u.Op == Updated && u.Snapshot == nil { // its Appended record has them
		return nil
	}
	if st.Uid != u.st.Uid { // the daemon could not give the copy its owner
		return attrsOf(st).applyTimes(int(to.Fd()))
	}
	attrs, err := readAttrs(int(saved.Fd()), st)
	if err != nil {
		return err
	}
	return attrs.ApplyTo(int(to.Fd()))
}

// awaitWriters reports whether a file's writers have gone. The daemon's flock on an open
// file lasts as long as any process can write to it, and the kernel reports a close a
// little after the fact.
func awaitWriters(file *os.File) bool {
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != unix.EWOULDBLOCK {
			return true
		}
	}
	return false
}

// keepCopy keeps what a file has from an offset on, before that is overwritten. The
// rollback goes on without it if there is no room.
func (u *inverse) keepCopy(file *os.File, offset int64) {
	temp, kept := u.slot(u.index, tempSuffix), u.slot(u.index, newSuffix)
	if earlier, _ := kept.stat(); earlier != nil || !u.worthKeeping() {
		return
	}
	_ = temp.remove() // an earlier attempt may have left it
	to, _, err := u.newTwin(temp, u.dir, int(file.Fd()), u.st, u.header.User)
	if err == nil {
		err = cmp.Or(u.copyFrom(to, file, offset), to.Sync(), to.Close())
	}
	u.journal.crashPoint()
	if err == nil {
		err = cmp.Or(temp.renameTo(kept), u.order())
	}
	if err != nil {
		_ = temp.remove() // or else End will
		u.notKept(bare(err))
	}
}

func (t *shared) copyFrom(to, from *os.File, offset int64) error {
	if offset == 0 {
		return store.CopyContent(to, from, t.goesOn)
	}
	if _, err := from.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(to, from)
	return err
}

// undoAttributes takes back an Attributed or Appended record.
func (u *inverse) undoAttributes() error {
	if u.st == nil {
		return nil
	}
	if isDir(u.st) != u.Dir || u.Op == Appended && !isRegular(u.st) {
		return errOccupied
	}
	if u.Op == Appended && u.st.Size > u.Size {
		if err := u.cutBack(); err != nil {
			return err
		}
	}
	if err := u.withFile(u.Attrs.ApplyTo); err != nil || u.ordered || u.Name == "" {
		return err
	}
	return u.flushNames([]string{u.Name})
}

func (u *inverse) cutBack() error {
	file, err := u.at.openFile(os.O_RDWR)
	if err == unix.EACCES { // the daemon may write it but not read it
		file, err = u.at.openFile(os.O_WRONLY)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	u.keepCopy(file, u.Size)
	if err := u.goesOn(); err != nil {
		return err
	}
	err = file.Truncate(u.Size)
	u.journal.crashPoint()
	return bare(err)
}
