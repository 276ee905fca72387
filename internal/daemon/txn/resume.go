package txn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// ErrEnded means that a transaction is not one that the last daemon was at work on.
var ErrEnded = errors.New("the transaction has ended")

// Inherit takes up the transactions that the last daemon was at work on. A change that it
// was in the middle of is then either made or not. Recover ends those that are not resumed.
func (j *Journal) Inherit() error {
	live, err := handover.Load[liveRecord](j.Memory)
	if err != nil {
		return err
	}
	j.pulse.inherit()
	all, lost := map[string]*Txn{}, map[string]error{}
	for _, r := range live {
		t, err := j.reopen(r.Value, r.Record)
		if err == nil {
			all[t.path] = t
			continue
		}
		j.Memory.Delete(&r.Record)
		if !errors.Is(err, errNoLog) {
			lost[r.Value.Dir] = err
			j.log.Error("a transaction cannot go on, and is left to recovery", "journal", j.newTxn(r.Value.Dir).where(), "error", err)
		}
	}
	j.mu.Lock()
	j.inherited, j.lost = all, lost
	j.mu.Unlock()
	err = cmp.Or(
		inheritEach(j, func(r fileRecord) Ref { return r.Of }, (*Txn).inheritFile),
		inheritEach(j, func(r stepRecord) Ref { return r.Of }, (*Txn).inheritVerdict),
		inheritEach(j, func(r versionRecord) Ref { return Ref{Dir: r.Dir} }, (*Txn).inheritVersion),
	)
	if err != nil {
		return err
	}
	for _, t := range all {
		t.mu.Lock()
		t.catchUp()
		t.mu.Unlock()
	}
	return nil
}

// inheritEach gives the records of one kind to their owners, and deletes those that have none.
func inheritEach[V handover.Value](j *Journal, owner func(V) Ref, give func(*Txn, V, *handover.Record)) error {
	records, err := handover.Load[V](j.Memory)
	for _, r := range records {
		t := j.find(owner(r.Value))
		if t == nil {
			j.Memory.Delete(&r.Record)
			continue
		}
		record := t.newRecord()
		*record = r.Record
		give(t, r.Value, record)
	}
	return err
}

func (t *Txn) inheritFile(r fileRecord, record *handover.Record) {
	t.files[r.File] = fileState{r.Own, r.Sized, r.Copied, r.Attributed, r.Listed, r.Size, r.Modified, record}
}

func (t *Txn) inheritVerdict(r stepRecord, _ *handover.Record) {
	t.over, t.decided, t.merged = true, true, r.Merged
	if r.Merged {
		t.mergeFiles()
	}
}

func (t *Txn) inheritVersion(r versionRecord, record *handover.Record) {
	if r.Index >= len(t.records) {
		return
	}
	// If the file has left the journal, it was the last to become a version of its name.
	if st, _ := t.slot(r.Index, oldSuffix).stat(); st == nil && r.Version == 0 {
		list, _ := t.journal.versions.List(t.noteFor(&t.records[r.Index], oldSuffix).Name) // then 'dsfs undo --job' says that it is missing
		for _, v := range list {
			r.Version = max(r.Version, v.ID)
		}
		t.memory.Save(record, &r)
	}
	t.records[r.Index].Version = cmp.Or(r.Version, t.records[r.Index].Version)
}

// reopen reads a transaction, and makes its log one that can be appended to.
func (j *Journal) reopen(r liveRecord, record handover.Record) (*Txn, error) {
	t, err := j.peek(r.Dir)
	if err != nil {
		return nil, err
	}
	err = t.read()
	if err == nil && t.state.system != j.system {
		err = errTaken
	}
	t.header.Fence = j.InheritedFence
	if err == nil && !r.Doomed && t.fenced() == nil {
		t.doomed = nil
		err = t.log.reopen()
	}
	if err != nil {
		t.closeFiles()
		return nil, err
	}
	t.lasting = lasting{memory: j.Memory, live: record, settled: r.Settled, steps: []*Txn{t}, wasClosing: t.state.phase == closing && !r.Doomed}
	t.keepsNothing, t.left, t.over, t.resumed = r.KeepsNothing, r.Left, t.state.phase != running, true
	for i, r := range t.records {
		if r.Op == stepBegan && r.Step == len(t.steps) {
			t.steps = append(t.steps, &Txn{shared: t.shared, step: r.Step, parent: t.steps[r.Parent], first: i, files: map[FileID]fileState{}, resumed: true})
		}
	}
	t.followAll()
	id, _ := strconv.ParseInt(path.Base(t.path), 16, 64) // the clock may have been set back
	j.lastID.Store(max(j.lastID.Load(), id))
	j.track(t.shared)
	return t, nil
}

// catchUp works out the rest of what the last daemon knew. The caller has t.mu.
func (t *Txn) catchUp() {
	var names []string
	undoneSteps := make([]bool, len(t.steps))
	for _, r := range t.records {
		names = append(names, r.names()...)
		undoneSteps[r.Step] = undoneSteps[r.Step] || r.Op == stepUndone
	}
	t.doomed = cmp.Or(t.doomed, t.fenced()) // the lease may have been lost while the other logs were read
	if t.state.phase == running && t.doomed == nil {
		if err := cmp.Or(t.settleDoubt(), t.confirmMoves(), t.secureLog()); err != nil {
			t.journal.log.Error("a change could be neither made nor taken back, so its transaction will be undone", "journal", t.where(), "error", err)
			t.doomed = errTornLog
		}
		t.settled = len(t.records)
		t.remember()
	}
	t.findFilesystems(names)
	if t.state.phase == undoing {
		for step, parent := range t.parents {
			undoneSteps[step] = undoneSteps[step] || undoneSteps[parent]
		}
		t.undone = t.changes(func(r *Record) bool { return !undoneSteps[r.Step] })
	}
	saved, _ := t.slots(oldSuffix) // then a write to a file that has been removed is not undone
	for index := range saved {
		if st, _ := t.slot(index, oldSuffix).stat(); st != nil && t.records[index].Op != Updated {
			t.aside[IDOf(st)] = index
		}
	}
}

// findDirectories works out which of the names that were created are directories. The log
// is written before a name is made, and so does not say.
func (t *Txn) findDirectories() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var moves []*Record // of directories, the latest first
	for i := len(t.records) - 1; i >= 0; i-- {
		r := &t.records[i]
		if r.Op == Renamed && r.Dir && !r.done {
			moves = append(moves, r)
		}
		if r.Op != Created || r.Snapshot != nil || r.Dir {
			continue
		}
		name := r.Name
		for _, move := range slices.Backward(moves) {
			name, _ = rebase(name, move.Name, move.To)
		}
		st, err := t.journal.store.Stat(name)
		r.Dir = err == nil && isDir(&st)
	}
}

// secureLog makes the last record as durable as its writer would have.
func (t *shared) secureLog() error {
	if n := len(t.records); n > 0 && t.records[n-1].Op == Updated {
		return t.log.flush()
	}
	return t.log.append(nil, t.durability())
}

// confirmMoves journals the renames of directories that the last daemon had no time to.
func (t *shared) confirmMoves() error {
	for i, r := range t.records {
		if r.Op == moving && !t.confirmed(i) && t.hasMoved(&r) {
			r.Op = moved
			if err := t.append(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// changesNames is false for a record that only saves something, and so is true whatever follows.
func (r *Record) changesNames() bool {
	return r.Snapshot == nil && (r.Op == Created || r.Op == Removed || r.Op == Renamed || r.Op == Replaced)
}

// settleDoubt keeps the last change of names if it is complete, and otherwise takes it
// back. The call that asked for it is repeated, and finds it made or makes it afresh.
func (t *Txn) settleDoubt() error {
	first := len(t.records)
	for first > t.settled && t.records[first-1].changesNames() {
		first--
	}
	// An exchange may have a Listed record among its renames.
	exchange := slices.IndexFunc(t.records[min(t.settled, first):], func(r Record) bool { return path.Base(r.To) == t.stageName() })
	if exchange >= 0 {
		first = min(t.settled, first) + exchange
	}
	for last := len(t.records) - 1; last >= first; last-- {
		if exchange < 0 && t.keepIfMade(last) {
			break
		}
		if err := t.takeBack(last); err != nil {
			return err
		}
	}
	// A file that was on its way to a name could not be given another if it lost this one.
	next := len(t.records)
	for _, index := range []int{next, next + 1} {
		_ = t.slot(index, tempSuffix).renameTo(place{t.dir, "left-" + t.journal.nextID()}) // there is seldom any
	}
	return t.slot(next, oldSuffix).remove() // a copy that has no record
}

// keepIfMade reports whether a record's change has been made, and notes the file that it has brought.
func (t *Txn) keepIfMade(index int) bool {
	r := &t.records[index]
	st, err := t.journal.store.Stat(r.Name)
	saved, _ := t.slot(index, oldSuffix).stat()
	if r.Op == Removed || r.Op == Renamed {
		return err == unix.ENOENT
	}
	if err != nil || r.Op == Replaced && (saved == nil || IDOf(saved) == IDOf(&st)) {
		return false
	}
	if r.Op == Replaced || isDir(&st) || st.Nlink == 1 {
		t.steps[r.Step].setFile(IDOf(&st), fileState{own: true})
	}
	return true
}

// takeBack undoes the last record, and cuts it from the log.
func (t *Txn) takeBack(index int) error {
	r, spared, keepsNothing := &t.records[index], t.spared, t.keepsNothing
	r.Own, t.doubtful[index], t.spared, t.keepsNothing = false, true, nil, true
	var err error
	if r.Op != Created { // nothing has been
		err = (&inverse{shared: t.shared, Record: r, index: index}).run(cmp.Or(r.To, r.Name))
	}
	t.spared, t.keepsNothing = spared, keepsNothing
	if err != nil {
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	t.journal.crashPoint()
	text := t.log.tail[:len(t.log.tail)-1]
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	if err := cmp.Or(t.slot(index, oldSuffix).remove(), t.log.cut(int64(len(text)))); err != nil {
		return err
	}
	t.records, t.log.tail = t.records[:index], text
	delete(t.doubtful, index)
	t.journal.crashPoint()
	return nil
}

func (j *Journal) find(ref Ref) *Txn {
	j.mu.Lock()
	defer j.mu.Unlock()
	if t := j.inherited[ref.Dir]; t != nil && ref.Step >= 0 && ref.Step < len(t.steps) {
		return t.steps[ref.Step]
	}
	return nil
}

// Resume returns an inherited transaction or step, or ErrEnded. Only the Fence and Keeps
// of o are used, and only for the transaction itself, if they are set. To resume a step
// does not keep its transaction from Recover, and none can be resumed after that.
//
// Commit, Rollback and End complete a verdict that had begun. Decided says which.
func (j *Journal) Resume(ref Ref, o Options) (*Txn, error) {
	t := j.find(ref)
	if t == nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		return nil, cmp.Or(j.lost[ref.Dir], ErrEnded)
	} else if t.parent != nil {
		return t, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.claimed = true
	if o.Fence != nil {
		t.header.Fence = o.Fence
	}
	if o.Keeps != nil {
		t.header.Keeps = o.Keeps
	}
	return t, nil
}

// Decided reports whether a commit or a rollback has begun, and which.
func (t *Txn) Decided() (committed, decided bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.parent != nil {
		return t.merged, t.decided
	}
	return t.state.phase == closing && t.doomed == nil || t.isCommitted(), t.state.phase != running
}

// Records returns the changes so far, with any that have been undone.
func (t *Txn) Records() []Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.changes(func(*Record) bool { return true })
}

// Unclaimed reports whether recovery ends the transaction after a takeover, because the
// last daemon had not yet noted what it was for.
func (t *Txn) Unclaimed() bool { return t.unclaimed }

// dropUnclaimed leaves to recovery what has been inherited and not resumed, and returns the directories.
func (j *Journal) dropUnclaimed() map[string]bool {
	j.mu.Lock()
	all := j.inherited
	j.inherited = nil
	j.mu.Unlock()
	dropped := map[string]bool{}
	for dir, t := range all {
		if !t.claimed {
			dropped[dir] = true
			t.Abandon()
		}
	}
	return dropped
}

// finishStep completes the rollback of a step that the last daemon died in, unless that
// is t. The log's name has room for the progress of only one. The caller has t.ending.
func (t *Txn) finishStep(around Around) {
	t.mu.Lock()
	step := int(t.state.step)
	pending := step != 0 && step != t.step && step < len(t.steps) && t.doomed == nil
	t.mu.Unlock()
	if pending {
		_, _ = t.steps[step].rollBackStep(around) // a failure dooms the transaction
	}
}
