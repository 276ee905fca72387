package txn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
)

// An Around runs the step that takes back one record, so that its caller can keep
// others from the record's names meanwhile, and drop what it has cached of them.
type Around func(r Record, step func() error) error

// rollback is what a transaction remembers from one attempt to undo it to the next.
type rollback struct {
	// stuck has the records that the log's name has passed, but that are not undone.
	stuck map[int]bool
	// doubtful has the records whose change may not have been made, or may have been undone.
	doubtful map[int]bool
	// undone has the changes that the rollback of the whole transaction is about.
	undone []Record
	left   []Left
	// blocked has names that a newer transaction has yet to put back.
	blocked []string
	// deadSystem is the one that recovery took the transaction from.
	deadSystem string
	// outsider tells which files have changed while no daemon was in charge. It may be nil.
	outsider func(*unix.Stat_t) bool
}

// KeepNothing makes a rollback delete what it takes away. That is for content that has
// filled the disk.
func (t *Txn) KeepNothing() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keepsNothing = t.parent == nil
	t.remember()
}

// UndoesInPlace reports whether a rollback would leave each name with the file that it has.
func (t *Txn) UndoesInPlace() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.changes(func(r *Record) bool { return r.Op != Appended && r.Op != Attributed && !r.InPlace }) == nil
}

// Rollback durably takes back the changes, newest first. around may be nil.
//
// If a change cannot be undone, Rollback goes on with those that do not depend on it,
// and returns an error that wraps ErrUnfinished. Keep the names in Result.Held from use,
// and call it again. A step that cannot be undone dooms its transaction instead.
func (t *Txn) Rollback(around Around) (Result, error) {
	t.ending.Lock()
	defer t.ending.Unlock()
	if around == nil {
		around = func(_ Record, step func() error) error { return step() }
	}
	if t.parent != nil {
		t.finishStep(around)
		return t.rollBackStep(around)
	}
	if t.wasClosing { // which only the holder of t.ending changes
		if result, err := t.commit(); err == nil {
			return result, nil
		}
	}
	if result, settled, err := t.beginRollback(); settled {
		return result, err
	}
	failure := t.undoAll(around)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dir < 0 {
		return Result{}, errOver
	}
	failure = cmp.Or(failure, t.flushState())
	if t.fenced() == nil && !errors.Is(failure, errTaken) {
		t.handOver(0)
	}
	return t.unfinished(Result{Records: t.undone, Left: t.left}, failure)
}

// beginRollback records the verdict. It reports whether there is nothing to go on with.
func (t *Txn) beginRollback() (result Result, settled bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dir < 0 {
		return result, true, errOver
	}
	t.over = true
	if t.isCommitted() {
		result, err = t.finishCommit()
		return result, true, err
	}
	if t.undone == nil {
		t.undone = t.changes(func(r *Record) bool { return !r.done })
	}
	err = t.fenced()
	if err == nil && t.state.phase != undoing {
		err = t.setState(func(s *state) { s.phase, s.at = undoing, int64(len(t.records)) })
		err = cmp.Or(err, t.order())
	}
	result, err = t.unfinished(result, err)
	return result, err != nil, err
}

// unfinished completes the result of a rollback that has met a failure, if it has.
func (t *Txn) unfinished(result Result, failure error) (Result, error) {
	if failure == nil {
		return result, nil
	}
	held := map[string]bool{}
	for _, r := range t.changes(func(r *Record) bool { return !r.done && r.Op != Listed }) {
		for _, name := range r.names() {
			held[name] = true
		}
	}
	result.Held = slices.Sorted(maps.Keys(held))
	return result, fmt.Errorf("%w: %w", ErrUnfinished, failure)
}

// pending reports whether a change has yet to be undone.
func (t *shared) pending() bool {
	return slices.ContainsFunc(t.records, func(r Record) bool { return r.isChange() && !r.done })
}

func (t *Txn) rollBackStep(around Around) (Result, error) {
	t.mu.Lock()
	if t.state.phase == undoing { // the rollback of the whole transaction takes in the step
		t.mu.Unlock()
		return Result{}, nil
	}
	if t.resumed && t.merged {
		t.mu.Unlock()
		return t.merge()
	}
	// Only one step's progress fits in the log's name, so a doomed transaction undoes no other.
	err, again, begun := t.refusal(), t.resumed && t.decided, t.state.step == int64(t.step)
	if again {
		err = t.parent.refusal()
	}
	if !t.decided {
		t.decide(false)
	}
	result, left := Result{Records: t.changes(func(r *Record) bool { return !r.done || again })}, len(t.left)
	if again && begun { // a step takes its names out when it has finished, so those are this one's
		left = 0
	}
	if err != nil || !begun && t.changes(func(r *Record) bool { return !r.done }) == nil {
		t.mu.Unlock()
		return result, err
	}
	if !begun {
		err = t.setState(func(s *state) { s.step, s.stepAt = int64(t.step), int64(len(t.records)) })
	}
	t.mu.Unlock()
	if err == nil {
		err = t.undoAll(around)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	result.Left, t.left = slices.Clone(t.left[left:]), t.left[:left]
	defer t.remember()
	if t.dir < 0 {
		return result, errOver
	}
	if err == nil {
		t.handOver(t.first)
		err = t.append(Record{Op: stepUndone, Step: t.step})
	}
	if err == nil {
		err = t.setState(func(s *state) { s.step, s.stepAt = 0, 0 })
	}
	if err != nil {
		t.doomed = fmt.Errorf("a step could not be rolled back, so all of its job must be: %w", err)
		return result, t.doomed
	}
	return result, nil
}

// undoAll takes back the records that are not yet done, and returns the first failure.
func (t *Txn) undoAll(around Around) (failure error) {
	t.mu.Lock()
	index, blocked := len(t.records), newNameSet(t.blocked)
	t.mu.Unlock()
	for index--; index >= t.first; index-- {
		r, ok := t.toUndo(index)
		if !ok {
			continue
		}
		var err error
		if blocked.stops(&r) {
			err = fmt.Errorf("%s must wait for a later change to be undone", ctl.Quote(r.Name))
		} else {
			err = t.undoAround(index, r, around)
		}
		failure = cmp.Or(failure, err)
		if err != nil && r.Op != Listed {
			blocked.add(&r)
		}
		if stop := t.pass(index, err == nil); stop != nil {
			return cmp.Or(stop, failure)
		}
	}
	return failure
}

func (t *Txn) toUndo(index int) (Record, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.records[index]
	if r.Saved > 0 { // it depends on the record that moved its file
		r.Name = t.records[r.Saved-1].Name
	}
	return r, r.isChange() && !r.done && t.within(r.Step, t.step)
}

func (t *Txn) undoAround(index int, r Record, around Around) error {
	err := around(r, func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.dir < 0 {
			return errOver
		}
		if err := t.goesOn(); err != nil {
			return err
		}
		return t.undo(index)
	})
	if err != nil {
		return fmt.Errorf("cannot put back %s: %w", ctl.Quote(r.Name), err)
	}
	return nil
}

// pass journals that a rollback has dealt with a record. If it fails, the rollback must stop.
func (t *Txn) pass(index int, undone bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dir < 0 {
		return errOver
	}
	if t.doubtful == nil {
		t.doubtful, t.stuck = map[int]bool{}, map[int]bool{}
	}
	t.doubtful[index] = true
	if err := t.fenced(); err != nil {
		return err
	}
	if err := t.markStuck(index, !undone); err != nil {
		return err
	}
	at := t.state.at
	if t.parent != nil {
		at = t.state.stepAt
	}
	if int64(index) < at {
		if err := t.setState(func(s *state) { *t.progress(s) = int64(index) }); err != nil {
			return err
		}
	}
	if err := t.order(); err != nil || !undone {
		return err
	}
	delete(t.doubtful, index)
	t.records[index].done = true
	return nil
}

func (t *Txn) progress(s *state) *int64 {
	if t.parent != nil {
		return &s.stepAt
	}
	return &s.at
}

// markStuck makes or removes a record's marker. That is a link to the log, which
// needs neither an inode nor a block.
func (t *shared) markStuck(index int, stuck bool) (err error) {
	marker := t.slot(index, stuckSuffix)
	switch {
	case stuck == t.stuck[index]:
		return nil
	case stuck:
		err = place{t.dir, t.state.fileName()}.linkTo(marker)
	default:
		err = marker.remove()
	}
	if err == nil {
		t.stuck[index] = stuck
	}
	return err
}

// where returns the transaction's directory, for a person.
func (t *shared) where() string { return path.Join(dataset.StateDir, t.path) }

// A nameSet has the names that are not yet as an earlier record expects them.
type nameSet struct {
	// above has the directories that lead to the names.
	names, above map[string]bool
}

func newNameSet(names []string) *nameSet {
	s := &nameSet{names: map[string]bool{}, above: map[string]bool{}}
	for _, name := range names {
		s.add(&Record{Name: name})
	}
	return s
}

func (s *nameSet) add(r *Record) {
	for _, name := range r.names() {
		s.names[name] = true
		for name != "." {
			name = path.Dir(name)
			s.above[name] = true
		}
	}
}

// stops reports whether a record is about one of the names, a name beneath one, or a
// directory that leads to one. Mere attributes of such a directory do not matter.
func (s *nameSet) stops(r *Record) bool {
	if len(s.names) == 0 || r.Op == Listed {
		return false
	}
	for _, name := range r.names() {
		if s.above[name] && r.Op != Attributed {
			return true
		}
		for ; name != "."; name = path.Dir(name) {
			if s.names[name] {
				return true
			}
		}
	}
	return false
}
