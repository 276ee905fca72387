package dispose

import (
	"errors"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// A State is an Allocation as a plain value, for the daemon's successor.
type State struct {
	Entries, Outputs []entry
	SharedCache      bool
	Scope            []string
	Own, Step        *txn.Ref

	Outcome           store.Outcome
	Decided, Disposed bool
	Result            txn.Result
	Effects           map[string]dataset.Effect
	Failure           *fault.Error
}

// keep gives the job the allocation as it is now.
func (a *Allocation) keep() {
	if a.job.Keep == nil {
		return
	}
	a.job.Keep(&State{
		Entries: a.intent.Entries, Outputs: a.outputs, SharedCache: a.intent.SharedCache, Scope: a.scope, Own: refOf(a.own), Step: refOf(a.step),
		Outcome: a.outcome, Decided: a.decided, Disposed: a.disposed, Result: a.result, Effects: a.effects, Failure: fault.From(a.failure),
	})
}

func refOf(t *txn.Txn) *txn.Ref {
	if t == nil {
		return nil
	}
	return new(t.Ref())
}

// Resume returns an allocation of the last daemon. If Allocate had not returned, end it
// as Unstarted. If End had begun, call that again with the same outcome.
func (m *Manager) Resume(job Job, s *State) (*Allocation, error) {
	a := &Allocation{
		m: m, job: job, intent: intent{Job: job.Job, Entries: s.Entries, SharedCache: s.SharedCache}, outputs: s.Outputs, scope: s.Scope,
		outcome: s.Outcome, decided: s.Decided, disposed: s.Disposed, result: s.Result, effects: s.Effects,
	}
	if s.Failure != nil {
		a.failure = s.Failure
	}
	var err error
	a.step, err = m.resumeTxn(job, s.Step)
	if err != nil {
		return nil, err
	}
	a.own, err = m.resumeTxn(job, s.Own)
	if err != nil {
		return nil, err
	}
	return a, nil
}

// resumeTxn returns nil for a transaction that has ended.
func (m *Manager) resumeTxn(job Job, ref *txn.Ref) (*txn.Txn, error) {
	if ref == nil {
		return nil, nil
	}
	t, err := m.Journal.Resume(*ref, txn.Options{Fence: job.Fence, Keeps: m.Keeps})
	if errors.Is(err, txn.ErrEnded) {
		return nil, nil
	}
	return t, err
}

// Ended reports whether the allocation has no transaction left.
func (a *Allocation) Ended() bool { return a == nil || a.own == nil }

// PassOver names the jobs that are to be allocated again, in place of any named before.
// The last daemon may have begun a transaction for one, and died before it could keep
// that or change anything. Recovery then ends the transaction, and leaves the job alone.
func (m *Manager) PassOver(ids []string) { m.passedOver.Store(&ids) }
