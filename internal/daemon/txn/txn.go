package txn

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
)

// MaxRecords bounds the changes of one transaction, and so its memory. A new file
// takes one record, and an old one at most three.
const MaxRecords = 1_000_000

var (
	// ErrTooMany refuses a change past MaxRecords.
	ErrTooMany = fault.New(unix.ENOLCK, fmt.Sprintf("a transaction can make at most %d changes; split the work into several jobs", MaxRecords))
	// ErrUnfinished is wrapped by an error that leaves a transaction in the journal.
	// Keep its names from use, and try again.
	ErrUnfinished = errors.New("its changes are not yet settled")

	errOver = fault.New(unix.EIO, "the transaction has ended")
)

// A Txn is a transaction, or a step of one. It is safe for concurrent use.
type Txn struct {
	*shared
	// step is 0 for the transaction itself, which has no parent.
	step   int
	parent *Txn
	// first is the index before which the log has none of its records.
	first int

	// These are guarded by mu. files has what it has saved of each file.
	files map[FileID]fileState
	// over is set once it may make no more changes.
	over bool
	// decided is set once a step has had its verdict, and merged if that was a commit.
	decided, merged bool
	// resumed is set if it was begun under an earlier daemon.
	resumed bool
}

// shared is what a transaction has in common with its steps.
type shared struct {
	journal *Journal
	// path is its directory in the private state.
	path   string
	header header
	reach  reachIndex
	// ending lets one rollback or commit run at a time.
	ending sync.Mutex
	// unhurried is set by Unhurried.
	unhurried atomic.Bool

	mu sync.Mutex
	// dir has its directory open. device is that directory's, and ordered says that
	// it keeps changes of metadata in order.
	dir     int
	device  uint64
	ordered bool
	// foreign has a directory open on each other filesystem that has been changed.
	foreign map[uint64]int
	log     logFile
	state   state
	records []Record
	// parents has the parent of each step, by its number.
	parents []int
	// aside has the index of the record that moved each file into the journal.
	aside map[FileID]int
	// spared has the names that outsiders have written.
	spared map[string]bool
	// lastReach saves working out the Reach of one directory again and again.
	lastReach reachMemo
	// doomed is why the transaction can only be rolled back.
	doomed error
	// keepsNothing is set if a rollback is to make no versions.
	keepsNothing bool
	// handedOver is set once a commit has emptied every slot.
	handedOver bool
	tracked    bool
	rollback
	lasting
}

// A fileState says how much of a file a transaction or step can already take back.
type fileState struct {
	// own means that it created the file, so that nothing need be saved.
	own bool
	// sized means that the file is cut back to size, and copied that all of it is put back.
	sized, copied bool
	// attributed and listed mean that there is a record of that kind.
	attributed, listed bool
	size, modified     int64
	// record is nil if there is no successor to tell.
	record *handover.Record
}

func (j *Journal) newTxn(dir string) *Txn {
	s := &shared{journal: j, path: dir, dir: -1, log: logFile{fd: -1}, parents: []int{0}, aside: map[FileID]int{}, spared: map[string]bool{}}
	return &Txn{shared: s, files: map[FileID]fileState{}}
}

// Options returns what the transaction was begun with.
func (t *Txn) Options() Options { return t.header.Options }

// Dir returns the transaction's directory in the private state. The caller may keep
// files of its own there, with names that have no "@" and start with a letter.
func (t *Txn) Dir() string { return t.path }

// Step begins a part of the transaction that can be rolled back alone. Steps may run
// beside each other and their parent, if they change different names. The parent's
// verdict covers the steps that have had none.
func (t *Txn) Step() (*Txn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.refusal(); err != nil {
		return nil, err
	}
	step := &Txn{shared: t.shared, step: len(t.parents), parent: t, first: len(t.records), files: map[FileID]fileState{}}
	if err := t.append(Record{Op: stepBegan, Step: step.step, Parent: t.step}); err != nil {
		return nil, err
	}
	t.parents = append(t.parents, t.step)
	return step, nil
}

// IsStep reports whether t is a step of another transaction.
func (t *Txn) IsStep() bool { return t.parent != nil }

// within reports whether step is outer, or nested in it.
func (t *shared) within(step, outer int) bool {
	for step > outer {
		step = t.parents[step]
	}
	return step == outer
}

// Sync makes the log durable now. Otherwise it is only sure to reach the disk before
// the changes that the transaction is told of.
func (t *Txn) Sync() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.refusal(); err != nil {
		return err
	}
	return t.log.flush()
}

// Spare tells the transaction that an outsider has written a file. A rollback then
// leaves it as it is, and says so.
func (t *Txn) Spare(name string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spared[name] || t.dir < 0 {
		return nil
	}
	t.spared[name] = true
	return t.append(Record{Op: spared, Name: name})
}

// Spare is that of each transaction that has changed a file, or may yet. It calls
// mayBlock first, if there is any transaction.
func (j *Journal) Spare(name string, mayBlock func()) {
	for _, t := range j.all() {
		mayBlock()
		t.mu.Lock()
		covers := t.header.Tree || slices.ContainsFunc(t.records, func(r Record) bool { return r.Name == name || r.To == name })
		t.mu.Unlock()
		if covers {
			_ = (&Txn{shared: t}).Spare(name) // then only recovery would not know of it
		}
	}
}

func (t *shared) fenced() error {
	if t.header.Fence == nil {
		return nil
	}
	return t.header.Fence()
}

// refusal returns why no change may be made, or nil. The caller has t.mu.
func (t *Txn) refusal() error {
	for level := t; level != nil; level = level.parent {
		if level.over || t.dir < 0 {
			return errOver
		}
	}
	t.journal.pulse.beat()
	return cmp.Or(t.doomed, t.fenced())
}

func (t *shared) durability() durability {
	switch {
	case t.ordered:
		return inOrder
	case t.header.Final:
		return whenever
	}
	return atOnce
}

// order makes the names in the journal reach the disk before any later change.
func (t *shared) order() error {
	if t.durability() != atOnce {
		return nil
	}
	return unix.Fsync(t.dir)
}

// touches notes that a file of some filesystem is about to change. Nothing orders
// another filesystem's changes with the log's, so from then on each record is flushed.
func (t *shared) touches(name string, device uint64) error {
	if _, known := t.foreign[device]; known || device == t.device {
		return nil
	}
	dir, err := t.journal.store.OpenAt(path.Dir(name), unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		dir = -1 // its commit then flushes every filesystem
	}
	if t.foreign == nil {
		t.foreign = map[uint64]int{}
	}
	t.foreign[device], t.ordered = dir, false
	return errors.Join(t.log.flush(), t.syncNames())
}

// Spend runs a step within a user's limits on space, and has versions give way to it.
func (j *Journal) Spend(uid uint32, step func() error) error {
	return j.versions.WithRoom(uid, func() error { return store.Spend(uid, step) })
}

func (t *shared) withRoom(step func() error) error {
	return t.journal.versions.WithRoom(t.header.User.UID, step)
}

// withRoomToCopy is withRoom for a copy of the file that st describes.
func (t *shared) withRoomToCopy(st *unix.Stat_t, step func() error) error {
	return t.journal.versions.WithRoomFor(t.header.User.UID, st.Blocks*512, step)
}

// append adds a record to the log. The caller has t.mu.
func (t *shared) append(r Record) error {
	if len(t.records) >= MaxRecords && r.isChange() {
		return ErrTooMany
	}
	if err := t.doom(); err != nil {
		return err
	}
	size, line := t.log.size, r.encode()
	err := t.withRoom(func() error {
		t.journal.crashPoint()
		err := t.log.append(line, t.durability())
		if err != nil {
			t.cutLog(size)
		}
		return cmp.Or(t.doom(), err)
	})
	if err != nil {
		return err
	}
	t.records = append(t.records, r)
	t.reach.add(&r)
	t.journal.crashPoint()
	return nil
}

// errTornLog dooms a transaction whose log has a line that is not true.
var errTornLog = fault.New(unix.EIO, "the journal cannot be written")

func (t *shared) cutLog(size int64) {
	if t.log.cut(size) != nil {
		t.doomed = errTornLog
		t.remember()
	}
}

// doom returns an error if nothing more can be appended to the log.
func (t *shared) doom() error {
	if errors.Is(t.doomed, errTornLog) {
		return t.doomed
	}
	return nil
}

// record journals a change that the caller is about to make. The caller has t.mu.
func (t *Txn) record(r Record) error {
	r.Step = t.step
	return t.append(r)
}

// apply journals a change and makes it. If that fails, the record is taken back.
// change gets the record's index. The caller has t.mu.
func (t *Txn) apply(r Record, change func(index int) error) error {
	index, size := len(t.records), t.log.size
	if err := t.record(r); err != nil {
		return err
	}
	err := change(index)
	t.journal.crashPoint()
	if err != nil && !errors.Is(t.doomed, errHalfDone) {
		t.records = t.records[:index]
		t.cutLog(size)
	}
	return err
}

// errHalfDone dooms a transaction in which a change failed half way. Its record stays.
var errHalfDone = fault.New(unix.EIO, "a change could be neither made nor taken back")

// Abandon leaves the transaction to recovery. It does nothing to a step, or after End.
func (t *Txn) Abandon() {
	if t.parent != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
	t.closeFiles()
	t.journal.untrack(t.shared)
}

func (t *shared) closeFiles() {
	for _, fd := range t.foreign {
		_ = unix.Close(fd)
	}
	for _, fd := range []int{t.dir, t.log.fd} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	t.dir, t.log, t.foreign = -1, logFile{fd: -1}, nil
}
