package txn

import (
	"cmp"
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// A Foundling is an unfinished transaction from an older format of the journal.
type Foundling struct {
	Options
	// Home is the system in whose directory it is, and Owner the one that must end it.
	Home, Owner string
	// ID is its name there. Names sort by age.
	ID string
	// Committed means that it has had that verdict. Closed means that it was being
	// flushed for it, by the kernel that is running now.
	Committed, Closed bool
	// Resumed means that a rollback may have put back any of the saved files already.
	Resumed bool
	Records []Record
	// Saved has the old content of records, by their indexes, and Files has other files for its
	// directory, by their names there. Both are paths in the private state.
	Saved map[int]string
	Files map[string]string
}

// Adopt puts a Foundling in the journal, for Recover to end. It moves its files there
// last, so after a crash it must be called again, and then completes its work.
func (j *Journal) Adopt(f Foundling) error {
	t := j.newTxn(path.Join(store.SystemDir(f.Home), journalDir, f.ID))
	defer t.Abandon()
	if err := j.private.MkdirAll(t.path, 0o700); err != nil {
		return err
	}
	j.crashPoint()
	if err := t.openDir(); err != nil {
		return err
	}
	if name, err := findLog(t.dir); err != nil {
		return err
	} else if name == "" {
		if err := t.writeWhole(f); err != nil {
			return err
		}
	}
	moves := map[string]string{}
	for index, from := range f.Saved {
		moves[from] = t.slot(index, oldSuffix).base
	}
	for to, from := range f.Files {
		moves[from] = to
	}
	for from, to := range moves {
		j.crashPoint()
		if err := j.private.Rename(from, path.Join(t.path, to)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	j.crashPoint()
	return cmp.Or(t.syncNames(), store.SyncDir(j.store, store.SystemDir(f.Home)))
}

// writeWhole gives a log its name only once it is complete.
func (t *shared) writeWhole(f Foundling) (err error) {
	t.header, t.state = header{Options: f.Options, Resumed: f.Resumed}, state{phase: running, system: f.Owner}
	if f.Committed {
		t.state.phase = committed
	} else if f.Closed {
		t.state.phase, t.header.Realm = closing, proc.Realm()
	}
	text, err := t.header.encode()
	if err != nil {
		return err
	}
	for _, r := range f.Records {
		text = append(text, r.encode()...)
	}
	temp := place{t.dir, "log" + tempSuffix}
	t.log.fd, err = temp.open(unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC)
	if err != nil {
		return err
	}
	if err := t.log.append(text, atOnce); err != nil {
		return err
	}
	t.journal.crashPoint()
	if err := temp.renameTo(place{t.dir, t.state.fileName()}); err != nil {
		return err
	}
	return t.syncNames()
}

// OnCrashPoint has the journal call f between any two steps that a crash could come
// between. It is for tests, whose f panics.
func (j *Journal) OnCrashPoint(f func()) { j.crashPoint = f }
