package dispose

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// An Ending is what End has done.
type Ending struct {
	// Outcome is the one that was journalled, which may not be the one asked for.
	Outcome store.Outcome
	// Effects leaves out the datasets that were kept.
	Effects map[string]dataset.Effect
}

// Ending returns what End has done so far. It is zero for a job that had nothing
// to journal. a may be nil.
func (a *Allocation) Ending() Ending {
	if a == nil {
		return Ending{}
	}
	return Ending{Outcome: a.outcome, Effects: a.effects}
}

// Result returns what came of the verdict on the job's changes, once End has given it.
func (a *Allocation) Result() txn.Result { return a.result }

// End gives the verdict, and durably applies the dispositions. Unless the outcome is
// Normal, first stop the job's processes and end the allocations of the jobs nested in it.
//
// If the error wraps txn.ErrUnfinished, keep the datasets from use and call End again. A
// disposition that fails otherwise is not tried again, since the dataset will have moved on.
func (a *Allocation) End(outcome store.Outcome) error {
	if a.own == nil {
		return a.failure
	}
	if !a.decided {
		a.failure = a.decide(outcome)
		a.decided = !errors.Is(a.failure, txn.ErrUnfinished) && a.job.Fenced() == nil
		a.keep()
	}
	if a.decided && !a.disposed {
		a.failure = errors.Join(a.failure, a.disposeAll())
		a.disposed = !errors.Is(a.failure, txn.ErrUnfinished)
		a.decided = a.disposed
		if len(a.intent.Entries) > 0 {
			a.keep()
		}
	}
	if fenced := a.job.Fenced(); fenced != nil {
		a.Abandon()
		return fenced
	}
	if !a.disposed {
		return a.failure
	}
	if failed := a.own.End(); failed != nil {
		return errors.Join(a.failure, failed)
	}
	a.own = nil
	return a.failure
}

// Abandon leaves the job to recovery. a may be nil.
func (a *Allocation) Abandon() {
	if a != nil && a.own != nil {
		a.own.Abandon()
		a.own = nil
	}
}

// decide commits or rolls back. A job whose work cannot be made durable has failed.
func (a *Allocation) decide(outcome store.Outcome) (err error) {
	outcome = cmp.Or(a.outcome, outcome)
	if a.outcome == store.Normal {
		return nil
	}
	if outcome == store.Normal {
		err = a.commit()
		if err == nil {
			a.outcome = store.Normal
			return nil
		}
		outcome, err = store.Abnormal, fmt.Errorf("%w; the abnormal dispositions were applied", err)
	}
	if fenced := a.job.Fenced(); fenced != nil {
		return fenced
	}
	a.outcome = outcome
	if outcome == store.Unstarted && !a.job.Atomic && a.step == nil { // nothing has been changed
		return nil
	}
	return errors.Join(err, a.rollBack())
}

// prepareCommit makes the last changes, and flushes those that the journal does not know of.
func (a *Allocation) prepareCommit() error {
	for _, e := range a.intent.Entries {
		// An atomic job's deletions are among the changes that dsfs undo takes back.
		if a.job.Atomic && e.deletes(store.Normal) {
			if err := a.remove(e, a.Txn()); err != nil {
				return e.wrap("delete", err)
			}
		}
	}
	for _, e := range a.outputs {
		if a.step != nil && a.job.Atomic || a.encloses(e.name()) { // the enclosing job's commit does
			continue
		}
		if err := store.Flush(a.m.Store, a.job.User, e.name()); err != nil {
			return e.wrap("write out", err)
		}
	}
	return nil
}

func (a *Allocation) commit() (err error) {
	if _, decided := a.own.Decided(); !decided { // or else the last daemon has done this
		if err := a.prepareCommit(); err != nil {
			return err
		}
	}
	if a.step != nil {
		a.result, err = a.step.Commit()
		if err != nil {
			return fmt.Errorf("cannot commit the step: %w", err)
		}
	}
	result, err := a.own.Commit()
	if a.step == nil {
		a.result = result
	}
	if err != nil {
		return fmt.Errorf("cannot write out the job's changes: %w", err)
	}
	return nil
}

func (a *Allocation) rollBack() error {
	around := a.job.Around
	if around == nil {
		around = a.m.Journal.ThroughMount
	}
	var failure error
	var ofStep txn.Result
	if a.outcome == store.Abnormal {
		failure = a.removeNewKeys()
	}
	if a.step != nil {
		var err error
		ofStep, err = a.step.Rollback(around)
		if err != nil { // it is not unfinished: the enclosing job's rollback will see to it
			failure = errors.Join(failure, errors.New(err.Error()))
		}
		a.step, a.result = nil, ofStep
	}
	result, err := a.own.Rollback(around)
	if result.Committed {
		a.outcome = store.Normal
	}
	if a.job.Within != nil {
		result.Records, result.Left = slices.Concat(a.result.Records, result.Records), slices.Concat(a.result.Left, result.Left)
	}
	if err == nil {
		a.result = result
	}
	return errors.Join(failure, err)
}

// removeNewKeys deletes the alternate keys that the job has added to the files that are
// to be restored. Only the job's own version of such a file shows which they are.
func (a *Allocation) removeNewKeys() (err error) {
	for _, e := range a.intent.Entries {
		if !e.restores(store.Abnormal) || a.job.Atomic {
			continue
		}
		for _, key := range a.m.Store.AlternateKeys(a.job.User, e.name()) {
			if !slices.Contains(a.Datasets(), key) { // those from before the job have entries
				made := entry{DD: e.DD, Dataset: escaped(key), Created: true, Enclosed: e.Enclosed}
				err = errors.Join(err, made.wrap("delete", a.m.Store.Unlink(a.remover(made, a.enclosing(made)), key)))
			}
		}
	}
	return err
}

// disposeAll follows the verdict.
func (a *Allocation) disposeAll() (err error) {
	a.effects = map[string]dataset.Effect{}
	for _, e := range a.intent.Entries {
		if a.job.Fenced() != nil {
			break
		}
		effect, failed := a.dispose(e)
		if failed != nil {
			effect, err = dataset.Failed, errors.Join(err, failed)
		}
		if effect != "" {
			a.effects[e.name()] = effect
		}
	}
	if a.intent.SharedCache && a.outcome == store.Abnormal {
		err = errors.Join(err, a.evadeCache())
	}
	return err
}

// dispose applies the disposition of one entry.
func (a *Allocation) dispose(e entry) (dataset.Effect, error) {
	switch {
	case e.restores(a.outcome):
		return dataset.Restored, e.wrap("restore", a.leftOf(e))
	case e.Enclosed && a.job.Within == nil: // this is recovery
		return "", nil
	case e.deletes(a.outcome) || e.Created && a.job.Atomic && a.outcome != store.Normal:
		return dataset.Deleted, e.wrap("delete", a.remove(e, a.enclosing(e)))
	case e.Generation && a.outcome != store.Normal:
		return dataset.SetAside, e.wrap("set aside", a.setAside(e))
	}
	return "", nil
}

// leftOf returns why the rollback has not put back all of an entry, or nil.
func (a *Allocation) leftOf(e entry) error {
	for _, left := range a.result.Left {
		if left.Name == e.name() {
			return fmt.Errorf("%s, so it was left as it is; 'dsfs versions' lists what there is of its old content", left.Why)
		} else if e.Directory && (e.name() == "." || strings.HasPrefix(left.Name, e.name()+"/")) {
			return fmt.Errorf("%q was left as it is, since %s", left.Name, left.Why)
		}
	}
	return nil
}

// evadeCache keeps Berkeley DB from using what it has cached of the restored files.
func (a *Allocation) evadeCache() (err error) {
	done := map[string]bool{}
	for _, r := range a.result.Records {
		if r.Name == "" || r.Dir || r.Op == txn.Created || done[r.Name] {
			continue
		}
		done[r.Name] = true
		if failed := a.m.Store.RenewBtreeID(a.job.Job, r.Name); failed != nil {
			err = errors.Join(err, fmt.Errorf("%q is restored, but DB_HOME may cache its undone records; remove the __db files there: %w", r.Name, failed))
		}
	}
	return err
}
