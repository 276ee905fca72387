package txn

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// A Result is what came of a verdict.
type Result struct {
	// Committed is set if the changes stand.
	Committed bool
	// Records are the changes, oldest first, without those of steps that were rolled back before.
	Records []Record
	// Left has the names that a rollback has left as they are, for good. Their old
	// content is in the store of versions.
	Left []Left
	// Held has the names that a rollback has yet to put back.
	Held []string
}

// A Left is a name that a rollback did not put back.
type Left struct{ Name, Why string }

// Commit makes the changes durable and final. A step's become its parent's instead.
// If it fails, call Rollback.
func (t *Txn) Commit() (Result, error) {
	t.ending.Lock()
	defer t.ending.Unlock()
	if t.parent != nil {
		return t.merge()
	}
	return t.commit()
}

// commit is Commit for a caller that has t.ending.
func (t *Txn) commit() (Result, error) {
	t.finishStep(t.journal.ThroughMount)
	if t.resumed {
		t.findDirectories()
	}
	names, err := t.close()
	if err != nil {
		return Result{}, err
	}
	// This can take long, so it does not keep a directory's rename waiting for t.mu.
	if !t.header.Final {
		if err := t.flushChanges(names); err != nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			return Result{}, t.flushFailed(err)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A file whose directory was being renamed may not have been found under its name.
	if names != nil && slices.ContainsFunc(t.records, func(r Record) bool { return r.Op == moving }) {
		if err := t.flushAll(); err != nil {
			return Result{}, t.flushFailed(err)
		}
	}
	if err := t.fenced(); err != nil {
		return Result{}, err
	}
	if !t.header.Final {
		if err := t.setState(func(s *state) { s.phase = committed }); err != nil {
			return Result{}, err
		}
	}
	return t.finishCommit()
}

func (t *Txn) flushChanges(names []string) error {
	alone := func() error { return t.flushNames(names) }
	if t.resumed { // a shared flush under the last daemon may have taken the error of one of its files
		return alone()
	}
	return t.flushWithOthers(alone)
}

// flushFailed dooms the transaction, since a second flush might report nothing. The caller has t.mu.
func (t *Txn) flushFailed(err error) error {
	t.doomed = cmp.Or(t.doomed, err)
	t.remember()
	return err
}

// close ends the changes, and returns the names to flush.
func (t *Txn) close() ([]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.resumed && t.dir >= 0 && (t.wasClosing || t.state.phase == committed) {
		t.wasClosing = false
		return t.changedNames(), nil
	}
	if err := t.refusal(); err != nil {
		return nil, err
	}
	t.over = true
	if t.header.Final {
		return nil, nil
	}
	return t.changedNames(), t.setState(func(s *state) { s.phase = closing })
}

// finishCommit follows the commit point. The caller has t.mu.
func (t *Txn) finishCommit() (Result, error) {
	if !t.header.Final {
		if err := t.flushState(); err != nil {
			return Result{Committed: true}, fmt.Errorf("%w, because the journal cannot be flushed: %w", ErrUnfinished, err)
		}
	}
	t.handedOver = t.handOver(0)
	return Result{Committed: true, Records: t.changes(func(r *Record) bool { return !r.done })}, nil
}

func (t *shared) isCommitted() bool { return t.state.phase == committed || t.header.Final }

// changes returns copies of the records of this transaction or step that are wanted.
func (t *Txn) changes(wanted func(*Record) bool) []Record {
	var all []Record
	for i := t.first; i < len(t.records); i++ {
		if r := &t.records[i]; r.isChange() && t.within(r.Step, t.step) && wanted(r) {
			all = append(all, *r)
		}
	}
	return all
}

// merge makes what a step has saved count for its parent.
func (t *Txn) merge() (Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.resumed || !t.merged {
		if err := t.refusal(); err != nil {
			return Result{}, err
		}
		t.decide(true)
		t.mergeFiles()
	}
	return Result{Committed: true, Records: t.changes(func(r *Record) bool { return !r.done })}, nil
}

func (t *Txn) mergeFiles() {
	for id, f := range t.files {
		have := t.parent.files[id]
		if !have.sized {
			have.sized, have.size, have.modified = f.sized, f.size, f.modified
		}
		have.own, have.copied = have.own || f.own, have.copied || f.copied
		have.attributed, have.listed = have.attributed || f.attributed, have.listed || f.listed
		t.parent.setFile(id, have)
		t.dropFile(id)
	}
}

// maxFlushed is the most records for which a commit flushes each file. Past that, one
// flush of the whole filesystem is quicker, though it waits for others' writes too.
const maxFlushed = 32

// changedNames returns the present names of the files and directories that have been
// changed, or nil if they are too many or not all known.
func (t *shared) changedNames() []string {
	if len(t.records) > maxFlushed {
		return nil
	}
	names := []string{}
	for _, r := range t.records {
		if !r.isChange() || r.done || r.Op == Listed {
			continue
		}
		// A file that was changed and has lost this name may have another, which is not known.
		if r.Name == "" || r.Op == Removed && !r.Dir && slices.Contains(names, r.Name) {
			return nil
		}
		if r.Op == Renamed {
			for i := range names {
				names[i], _ = rebase(names[i], r.Name, r.To)
			}
			names = append(names, path.Dir(r.To))
		}
		names = append(names, r.Name)
		if r.Op != Appended && r.Op != Attributed && (r.Op != Updated || r.Snapshot != nil) {
			names = append(names, path.Dir(r.Name))
		}
	}
	slices.Sort(names)
	slices.Reverse(names) // a file's flush mostly takes its directory along
	return slices.Compact(names)
}

// flushWithOthers calls flush, unless one flush serves many transactions at once.
func (t *shared) flushWithOthers(flush func() error) error {
	if !t.ordered { // it may have changed other filesystems
		return flush()
	}
	// A program that writes file after file has begun its next write by now.
	moreComing := t.unhurried.Load() && t.journal.hasBegunAfter(t)
	return t.journal.store.Flush(t.dir, moreComing, flush)
}

// Unhurried says that the program is not waiting for the commit. That may then take a
// few milliseconds more, in order to share its flushes with the program's next writes.
func (t *Txn) Unhurried() { t.unhurried.Store(t.parent == nil) }

// flushState makes the name of the log durable.
func (t *shared) flushState() error {
	return t.flushWithOthers(func() error { return unix.Fsync(t.dir) })
}

// flushNames makes files and directories durable: all of them, if names is nil.
func (t *shared) flushNames(names []string) error {
	if names == nil {
		return t.flushAll()
	}
	for _, name := range names {
		if flushed, err := t.flushName(name); err != nil {
			return err
		} else if !flushed {
			return t.flushAll()
		}
	}
	return nil
}

// flushName reports false if the file cannot be opened to be flushed.
func (t *shared) flushName(name string) (bool, error) {
	st, err := t.journal.store.Stat(name)
	if err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP {
		return true, nil
	} else if err == nil && !isRegular(&st) && !isDir(&st) {
		return t.ordered && unix.Fsync(t.dir) == nil, nil
	}
	fd, err := t.journal.store.OpenAt(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, nil
	}
	defer unix.Close(fd)
	if err := unix.Fsync(fd); err != unix.EINVAL { // EINVAL: the filesystem has no fsync
		return true, err
	}
	return true, nil
}

func (t *shared) flushAll() error {
	err := unix.Syncfs(t.dir)
	for dir := range maps.Values(t.foreign) {
		if dir < 0 {
			unix.Sync()
		} else {
			err = cmp.Or(err, unix.Syncfs(dir))
		}
	}
	return err
}
