// Package dispose readies a job's datasets, and applies their dispositions when it ends.
//
// A job is one transaction. What it may have to restore is saved in that, and its other
// dispositions are the transaction's note. They follow the verdict, and can be repeated,
// so that recovery can complete them.
//
// The package takes no enqueues, and has no mutex. Its callers hold the datasets.
package dispose

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// A Manager allocates the datasets of one backing directory.
type Manager struct {
	Store    *store.Store
	Journal  *txn.Journal
	Versions *versions.Store
	Log      *slog.Logger
	// Keeps reports whether a rule asks for a dataset's versions. It may be nil.
	Keeps func(name string) bool
	// Recovered is told of each job that recovery completes. It may be nil.
	Recovered func(Recovered)

	passedOver atomic.Pointer[[]string]
}

// Attach has the journal's recovery complete jobs, and the store ask m about them.
// Call it before any is recovered or allocated.
func (m *Manager) Attach() {
	m.Journal.Handle(txn.Job, txn.Handler{Stop: m.stop, Prepare: m.prepare, Pending: m.pending, Finish: m.finish})
	m.Store.OnGroup(m.newGenerations)
	m.Store.OnUnlink(func(job store.Job, name string, plain func() error) error {
		return m.unlink(job, name, m.byRule(name), plain)
	})
}

// A Job is one that allocates datasets.
type Job struct {
	store.Job
	// ID tells it from all others.
	ID string
	// Keep is given what Resume would need, each time that changes. It may be nil.
	Keep func(*State)
	// Note is kept in the journal for Manager.Recovered.
	Note json.RawMessage
	// Atomic means that all that the job's processes change goes to its transaction.
	Atomic bool
	// Within is the transaction of a job that this one is a step of, or nil. Covers
	// reports whether that takes the changes to a name. If it is nil, it takes all.
	Within *txn.Txn
	Covers func(name string) bool
	// Around runs each step of a rollback. If it is nil, the journal's ThroughMount does.
	Around txn.Around
	// Undoes reports whether something else undoes the changes to a file if the job
	// fails, so that it need not be saved. It may be nil.
	Undoes func(name string) bool
	// SharedCache means that Berkeley DB may keep the job's files in a cache that outlives it.
	SharedCache bool
}

// An Allocation is the datasets of one job, from Allocate until their
// dispositions are applied.
type Allocation struct {
	m      *Manager
	job    Job
	intent intent
	// outputs has all that the job may write and keep, journalled or not.
	outputs []entry
	// own is the job's transaction, or nil if it needs none or has ended. step is its
	// part in the transaction of the job around it, or nil.
	own, step *txn.Txn
	// scope has the names whose changes must be sent to Txn, unless the job is atomic.
	scope []string

	// outcome is empty until the verdict is in the journal.
	outcome store.Outcome
	result  txn.Result
	effects map[string]dataset.Effect
	// decided is set once the verdict has been carried out, and disposed once the
	// dispositions have. failure is what went wrong in those.
	decided, disposed bool
	failure           error
}

// Allocate readies a job's datasets: it checks them all, journals what the job's end
// must do, saves those that may be restored, and creates the new ones.
// The caller holds the datasets from now until End has returned.
// If Allocate fails it leaves nothing behind, unless the error wraps
// txn.ErrUnfinished. It then also returns the Allocation, to be ended as Unstarted.
func (m *Manager) Allocate(ctx context.Context, job Job, dds []dataset.DD) (*Allocation, error) {
	a := &Allocation{m: m, job: job, intent: intent{Job: job.Job, ID: job.ID, Note: job.Note, SharedCache: job.SharedCache}}
	if err := a.planAll(dds); err != nil {
		return nil, err
	}
	if len(a.intent.Entries) == 0 && !job.Atomic {
		return a, nil
	}
	if err := a.begin(ctx); err != nil {
		a.intent.Entries = nil
		return a.refuse(err)
	}
	for i, e := range a.intent.Entries {
		if !e.Created {
			continue
		}
		if err := a.create(e); err != nil {
			// The job did not create this dataset or the later ones, so it must not remove them.
			a.intent.Entries = a.intent.Entries[:i]
			return a.refuse(e.wrap("create", err))
		}
	}
	return a, nil
}

// refuse undoes the work of an Allocate that has failed, and returns what that must.
func (a *Allocation) refuse(cause error) (*Allocation, error) {
	undoing := a.End(store.Unstarted)
	if errors.Is(undoing, txn.ErrUnfinished) {
		return a, errors.Join(cause, undoing)
	}
	return nil, errors.Join(cause, undoing)
}

func (a *Allocation) planAll(dds []dataset.DD) error {
	for _, dd := range dds {
		if err := dd.Check(); err != nil {
			return err
		}
		if err := a.plan(dd); err != nil {
			return dd.Wrap(err)
		}
		if dd.Exclusive() && dd.Normal == dataset.Keep {
			a.outputs = append(a.outputs, entry{DD: dd.Name, Dataset: escaped(dd.Dataset)})
		}
	}
	if err := a.planCompanions(); err != nil {
		return err
	}
	a.intent.Entries = slices.DeleteFunc(a.intent.Entries, func(e entry) bool { return !e.Created && !e.disposes() })
	return nil
}

// plan checks a DD, and adds it to the intent.
func (a *Allocation) plan(dd dataset.DD) error {
	if err := dataset.CheckName(dd.Dataset); err != nil {
		return err
	}
	st, err := a.m.Store.Examine(a.job.User, dd)
	if err != nil {
		return err
	}
	e := entry{
		DD: dd.Name, Dataset: escaped(dd.Dataset), Normal: dd.Normal, Abnormal: dd.Abnormal, Enclosed: a.encloses(dd.Dataset),
		Created: st == nil, Generation: st == nil && a.m.Store.InGroup(dd.Dataset), Directory: st != nil && st.Mode&unix.S_IFMT == unix.S_IFDIR,
	}
	i := slices.IndexFunc(a.intent.Entries, func(other entry) bool { return other.Dataset == e.Dataset })
	if i < 0 {
		a.intent.Entries = append(a.intent.Entries, e)
		return nil
	}
	switch other := &a.intent.Entries[i]; {
	case dd.Status == dataset.New:
		return fmt.Errorf("DD %s also creates %q; create it once", other.DD, dd.Dataset)
	case !other.disposes():
		*other = e
	case e.disposes() && (e.Normal != other.Normal || e.Abnormal != other.Abnormal):
		return fmt.Errorf("DD %s gives %q other dispositions; give them once", other.DD, dd.Dataset)
	}
	return nil
}

func (a *Allocation) encloses(name string) bool {
	return a.job.Within != nil && (a.job.Covers == nil || a.job.Covers(name))
}

// planCompanions gives the companions that exist now the dispositions of their
// datasets, unless they have DDs of their own.
func (a *Allocation) planCompanions() error {
	for _, e := range a.intent.Entries {
		if e.Created || !e.disposes() {
			continue
		}
		for _, file := range a.m.Store.Companions(a.job.User, e.name()) {
			if slices.Contains(a.Datasets(), file) {
				continue
			}
			dd := dataset.DD{Name: e.DD, Dataset: file, Status: dataset.OLD, Normal: e.Normal, Abnormal: e.Abnormal}
			if err := a.plan(dd); err != nil {
				return dd.Wrap(err)
			}
		}
	}
	return nil
}

// begin journals the intent, and then saves what may be restored.
func (a *Allocation) begin(ctx context.Context) error {
	note, err := json.Marshal(a.intent)
	if err != nil {
		return err
	}
	restoresTree := slices.ContainsFunc(a.intent.Entries, func(e entry) bool { return e.Directory })
	a.own, err = a.m.Journal.Begin(txn.Options{
		Kind: txn.Job, User: a.job.User, Job: a.job.Name, Note: note, Fence: a.job.Fence,
		Keep: a.job.Atomic, Keeps: a.m.Keeps, Tree: a.job.Atomic || restoresTree,
	})
	if err != nil {
		return fmt.Errorf("cannot journal the job: %w", err)
	}
	a.keep()
	for _, e := range a.intent.Entries {
		if err := a.save(ctx, e); err != nil {
			return e.wrap("save a copy of", err)
		}
	}
	if a.job.Within != nil && (a.job.Atomic || slices.ContainsFunc(a.scope, a.encloses)) {
		a.step, err = a.job.Within.Step()
	}
	a.keep()
	// What the job overwrites in place could otherwise reach the disk before the intent.
	if err == nil && len(a.intent.Entries) > 0 {
		err = a.own.Sync()
	}
	if err != nil {
		return fmt.Errorf("cannot journal the job: %w", err)
	}
	return nil
}

// save provides for an entry to be restored. A file is copied now. The changes beneath a
// directory are saved one by one, and so must those that an enclosing job is to know of.
func (a *Allocation) save(ctx context.Context, e entry) error {
	if !e.restores(store.Abnormal) || a.job.Atomic || a.job.Undoes != nil && a.job.Undoes(e.name()) {
		return nil
	}
	names := []string{e.name()}
	if a.m.Store.MayBeSQLite(e.name()) {
		// A journal that the job leaves would be played back into the restored file.
		for _, file := range store.SQLiteFiles(e.name()) {
			if _, err := a.m.Store.Stat(file); err == unix.ENOENT && !slices.Contains(a.Datasets(), file) {
				names = append(names, file)
			}
		}
	}
	if e.Directory || e.Enclosed {
		a.scope = append(a.scope, names...)
		return nil
	}
	for _, name := range names {
		if err := a.own.Snapshot(ctx, name, a.job.Umask); err != nil {
			return err
		}
	}
	return nil
}

func (a *Allocation) create(e entry) error {
	create := func() error { return a.m.Store.Create(a.job.Job, e.name(), e.Generation) }
	return a.m.Store.Changing(e.name(), func() error {
		return a.m.Versions.WithRoom(a.job.User.UID, func() error {
			if a.job.Atomic {
				return a.Txn().Create(e.name(), create)
			} else if e.Enclosed {
				return a.job.Within.Create(e.name(), create)
			}
			return create()
		})
	})
}

// Datasets returns the names that Allocate created or End may change.
func (a *Allocation) Datasets() []string {
	var names []string
	for _, e := range a.intent.Entries {
		names = append(names, e.name())
	}
	return names
}

// Journalled reports whether recovery would complete the job. a may be nil.
func (a *Allocation) Journalled() bool {
	return a != nil && (a.job.Atomic || len(a.intent.Entries) > 0)
}

// Txn returns the transaction or step that the changes of the job's processes must be
// sent to, or nil if there is none. Do not give it a verdict: End does.
func (a *Allocation) Txn() *txn.Txn {
	switch {
	case a.step != nil:
		return a.step
	case a.job.Atomic || len(a.scope) > 0:
		return a.own
	}
	return nil
}

// Scope returns the files and directories whose changes Txn takes. It is nil for an
// atomic job, whose transaction takes all.
func (a *Allocation) Scope() []string { return a.scope }
