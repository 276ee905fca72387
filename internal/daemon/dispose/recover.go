package dispose

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// Recovered describes a job whose dispositions recovery has completed.
type Recovered struct {
	Job store.Job
	// System is the one that the job was taken from.
	System string
	// Note is the Job's, if it had one.
	Note json.RawMessage
	Ending
	// RolledBack is set if the job was atomic, and its changes have been undone.
	RolledBack bool
	// Err tells of the dispositions that failed.
	Err error
}

// revive returns the allocation that a dead system had.
func (m *Manager) revive(t *txn.Txn) (*Allocation, error) {
	options := t.Options()
	in, err := readIntent(options.Note)
	in.Job.Fence = options.Fence
	return &Allocation{m: m, intent: in, job: Job{Job: in.Job, Atomic: options.Keep}, own: t}, err
}

func (m *Manager) passesOver(a *Allocation) bool {
	ids := m.passedOver.Load()
	return ids != nil && slices.Contains(*ids, a.intent.ID)
}

// stop kills what is left of a job's processes on this host.
//
// It spares those of another system, even one on this machine. Their mount is
// fenced, and if its daemon is frozen they cannot die: closing a file waits for it.
func (m *Manager) stop(t *txn.Txn, system string) {
	a, err := m.revive(t)
	if err != nil || m.passesOver(a) {
		return
	}
	m.Log.Warn("completing the dispositions of an unfinished job", "job", a.job.Name, "uid", a.job.User.UID, "system", system)
	if own := store.System(m.Store); own == "" || system == "" || system == own && t.BegunBy(own) {
		a.killMembers()
		proc.KillMarked(a.job.Mark, a.job.User.UID)
	}
}

func (m *Manager) prepare(t *txn.Txn) {
	if a, err := m.revive(t); err == nil && !a.intent.Unstarted && !m.passesOver(a) {
		m.refresh(a)
		a.outcome = store.Abnormal
		if err := a.removeNewKeys(); err != nil {
			m.Log.Error("a disposition failed", "job", a.job.Name, "error", err)
		}
	}
}

// pending returns the datasets that a job's end may delete or set aside.
func (m *Manager) pending(t *txn.Txn) (names []string) {
	a, _ := m.revive(t) // finish reports an intent that is damaged
	for _, e := range a.intent.Entries {
		if e.Created || e.deletes(store.Normal) || e.deletes(store.Abnormal) {
			names = append(names, e.name())
		}
	}
	return names
}

func (m *Manager) refresh(a *Allocation) {
	if store.System(m.Store) != "" {
		m.Store.Refresh(a.Datasets()...)
	}
}

func (m *Manager) finish(t *txn.Txn, system string, result txn.Result) error {
	a, err := m.revive(t)
	if err != nil {
		m.Log.Error("the dispositions of an unfinished job cannot be read, so none is applied", "job", t.Options().Job, "error", err)
		return nil
	}
	if m.passesOver(a) {
		return nil
	}
	m.refresh(a)
	a.result, a.outcome = result, store.Abnormal
	if a.intent.Unstarted {
		a.outcome = store.Unstarted
	} else if result.Committed {
		a.outcome = store.Normal
	}
	if a.job.Atomic && result.Committed {
		// The daemon died before it could record this run, and 'dsfs undo --job' must not
		// take an earlier one for the last.
		_ = m.Versions.DropRun(a.job.User.UID, a.job.Name) // that undo would still check each file
	}
	err = a.sparingRepairs(t)
	if fenced := a.job.Fenced(); fenced != nil {
		return fenced
	}
	if err != nil {
		m.Log.Error("a disposition failed", "job", a.job.Name, "error", err)
	}
	if m.Recovered != nil {
		m.Recovered(Recovered{Job: a.job.Job, System: system, Note: a.intent.Note, Ending: a.Ending(), RolledBack: a.job.Atomic && !result.Committed, Err: err})
	}
	return nil
}

// sparingRepairs is disposeAll for the datasets that no one has changed since the crash.
func (a *Allocation) sparingRepairs(t *txn.Txn) (err error) {
	var unchanged []entry
	for _, e := range a.intent.Entries {
		if e.deletes(a.outcome) && t.ChangedSinceCrash(e.name()) {
			err = errors.Join(err, fmt.Errorf("%q has been changed since the crash, so it was not deleted", e.Dataset))
		} else {
			unchanged = append(unchanged, e)
		}
	}
	a.intent.Entries = unchanged
	return errors.Join(err, a.disposeAll())
}

// newGenerations returns the generations that jobs on any system are still making.
func (m *Manager) newGenerations() (names []string, err error) {
	notes, err := m.Journal.Notes(txn.Job)
	for _, note := range notes {
		in, _ := readIntent(note) // recovery reports one that is damaged
		for _, e := range in.Entries {
			if e.Generation {
				names = append(names, e.name())
			}
		}
	}
	return names, err
}
