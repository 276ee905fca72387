package txn

import (
	"path"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
)

// To make and remove a directory costs more than all else in a small write. So the empty
// directories of writes that have ended wait among the temporary files, for the next.
const maxSpareDirs = 64

// takeSpareDir reports whether it has given the transaction an empty directory.
func (t *shared) takeSpareDir() bool {
	select {
	case spare := <-t.journal.spareDirs:
		return t.journal.renameOwn(spare, path.Join(journalDir, path.Base(t.path))) == nil
	default:
		return false
	}
}

// leaveSpareDir reports whether it has taken the transaction's directory out of the journal.
func (t *shared) leaveSpareDir() bool {
	j, id := t.journal, path.Base(t.path)
	// Another system that had the directory open would take the next log for this one.
	if t.header.Kind != Write || !t.ordered || j.system != "" || !t.BegunBy(j.system) || len(j.spareDirs) == cap(j.spareDirs) {
		return false
	}
	if left, err := (place{t.dir, "."}).list(1); err != nil || len(left) > 0 {
		return false
	}
	spare := path.Join(store.TempDir, id)
	if j.renameOwn(path.Join(journalDir, id), spare) != nil {
		return false
	}
	select {
	case j.spareDirs <- spare:
	default:
		_ = j.private.Remove(path.Join(store.SystemDir(j.system), spare)) // or else the next mount will
	}
	return true
}

// renameOwn renames something within this system's own directory.
func (j *Journal) renameOwn(from, to string) error {
	own, err := j.store.OpenAt(path.Join(dataset.StateDir, store.SystemDir(j.system)), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(own)
	return unix.Renameat(own, from, own, to)
}
