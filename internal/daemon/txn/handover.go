package txn

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/versions"
)

// slots returns the indexes of the records that have a file with a suffix.
func (t *shared) slots(suffix string) (map[int]bool, error) {
	names, err := place{t.dir, "."}.list(0)
	return t.slotsAmong(names, suffix), err
}

func (t *shared) slotsAmong(names []string, suffix string) map[int]bool {
	found := map[int]bool{}
	for _, name := range names {
		number, ok := strings.CutSuffix(name, suffix)
		if index, err := strconv.Atoi(number); ok && err == nil && index >= 0 && index < len(t.records) {
			found[index] = true
		}
	}
	return found
}

// handOver empties the slots of the records from first on whose fate is settled. What
// is worth keeping goes to the store of versions. What cannot go stays for another try,
// and handOver reports whether there was none of that. The caller has t.mu.
func (t *shared) handOver(first int) (complete bool) {
	var kept []versions.Version
	names, failure := place{t.dir, "."}.list(0)
	for _, suffix := range []string{oldSuffix, newSuffix} {
		present := t.slotsAmong(names, suffix)
		for index := first; index < len(t.records) && len(present) > 0; index++ {
			if !present[index] || !t.records[index].done && !t.isCommitted() {
				continue
			}
			t.journal.crashPoint()
			v, err := t.emptySlot(index, suffix)
			if err != nil {
				failure = err
			} else if v.ID != 0 {
				kept = append(kept, v)
			}
		}
	}
	// A copy must have its name before the data of its file is overwritten.
	copied := t.header.Final && slices.ContainsFunc(t.records, func(r Record) bool { return r.Op == Updated })
	if (copied || t.durability() == atOnce) && failure == nil {
		failure = t.journal.versions.Sync(kept...)
	}
	if failure != nil {
		t.journal.log.Warn("content could not be kept as a version, and stays in the journal until the next mount", "journal", t.where(), "error", failure)
	}
	return failure == nil
}

func (t *shared) emptySlot(index int, suffix string) (v versions.Version, err error) {
	r, slot := &t.records[index], t.slot(index, suffix)
	st, err := slot.stat()
	if st == nil {
		return v, err
	}
	note := t.noteFor(r, suffix)
	// To take away a new name loses nothing if its file has another. A file that was replaced
	// may seem to have one, since NFS gives it a hidden name while it is open.
	hasOther := st.Nlink > 1 && (r.Op == Created || r.Op == Renamed)
	worthless := suffix == newSuffix && (st.Size == 0 || hasOther || t.keepsNothing)
	if note.Why == "" || worthless || !isRegular(st) && !isSymlink(st) {
		return v, slot.remove()
	}
	if suffix == newSuffix {
		return t.journal.versions.Move(slot.dir, slot.base, note)
	}
	save := t.noteVersion(index)
	save()
	v, err = t.journal.versions.Move(slot.dir, slot.base, note)
	if err == nil {
		r.Version = v.ID
		save()
	}
	return v, err
}

// noteFor describes a record's file as a version. Why is empty if it is not to be one.
func (t *shared) noteFor(r *Record, suffix string) versions.Note {
	h := &t.header
	note := versions.Note{Name: r.Name, UID: h.User.UID, Program: h.Program, Job: h.Job, Reach: r.Reach}
	if r.Saved > 0 {
		note.Name = t.records[r.Saved-1].Name
	}
	switch {
	case suffix == newSuffix && r.Op == Renamed:
		note.Why, note.Name = versions.Failed, r.To
	case suffix == newSuffix && r.Op == Appended:
		note.Why, note.Offset = versions.Failed, r.Size
	case suffix == newSuffix:
		note.Why = versions.Failed
	case r.done: // the rollback did not put it back
		note.Why = versions.Disposed
	case r.Snapshot != nil: // whoever changed the file has kept what a rule asks for
	case !h.Keep && (h.Keeps == nil || !h.Keeps(note.Name)):
	case h.Why != "":
		note.Why = h.Why
	case r.Op == Removed:
		note.Why = versions.Removed
	case r.Op == Updated:
		note.Why = versions.Updated
	case r.Emptied:
		note.Why = versions.Rewritten
	default:
		note.Why = versions.Replaced
	}
	return note
}

// End takes a transaction out of the journal, after its verdict. With no verdict it
// forgets what was saved, which suits one under which nothing has been changed. It does
// nothing to a step. If it fails, keep the names from use and call it again.
func (t *Txn) End() error {
	if t.parent != nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dir < 0 {
		return nil
	}
	t.over = true
	if t.state.phase == closing || t.state.phase == undoing && t.pending() {
		return fmt.Errorf("%w, because it is neither committed nor rolled back", ErrUnfinished)
	}
	complete := t.handedOver || t.handOver(0)
	if err := t.leaveJournal(complete); err != nil {
		return fmt.Errorf("%w, because the journal cannot be written: %w", ErrUnfinished, err)
	}
	spare := complete && t.leaveSpareDir()
	t.closeFiles()
	if complete && !spare {
		_ = t.journal.private.RemoveAll(t.path) // or else recovery will
	}
	t.journal.untrack(t.shared)
	return nil
}

// leaveJournal makes sure that recovery will do nothing more to the names.
func (t *shared) leaveJournal(complete bool) (err error) {
	t.journal.crashPoint()
	if t.log.fd >= 0 { // NFS would keep an open log under a hidden name
		_ = unix.Close(t.log.fd)
		t.log, t.doomed = logFile{fd: -1}, errTornLog
	}
	if complete {
		err = unix.Unlinkat(t.dir, t.state.fileName(), 0)
	} else {
		err = t.setState(func(s *state) { s.ended = 1 })
	}
	if err == unix.ENOENT && t.takenOver() {
		return errTaken
	} else if err != nil && err != unix.ENOENT {
		return err
	}
	t.journal.crashPoint()
	// Recovery would only repeat the caller's own follow-up, of which only a job has any.
	if t.header.Kind != Job && (t.state.phase != running || t.header.Final) {
		return nil
	}
	return t.flushState()
}

// takenOver reports whether the log is there under another name.
func (t *shared) takenOver() bool {
	name, _ := findLog(t.dir)
	return name != ""
}

func findLog(dir int) (string, error) {
	names, err := place{dir, "."}.list(0)
	for _, name := range names {
		if strings.Contains(name, "@") {
			return name, nil
		}
	}
	return "", err
}
