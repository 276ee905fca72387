package job

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

const (
	// atomicQName is that of the enqueue that every atomic job has from its start.
	atomicQName = "ATOMIC"
	// wroteDir has, in the private state, the files that each named atomic job wrote last.
	wroteDir = "wrote"
	// maxWrote is how many of those are remembered.
	maxWrote = 1000
	// strikePatience is how long a call waits for the killing of its doomed job.
	strikePatience = 2 * time.Second
	// statusBusy and statusRefused are those with which 'dsfs run' ends a doomed job.
	statusBusy, statusRefused = 75, 125
)

// A transaction is the part of a job whose members' changes may be undone.
type transaction struct {
	*atomicjob.Job
	// stop ends the retention of its members' holds.
	stop func()
	// tookAway has the new names that its rollback has found, and removed.
	tookAway map[string]bool
	// cutShort has the names of the steps that its normal end has stopped.
	cutShort []string
}

// checkAtomic refuses an atomic job whose promise dsfs could not keep.
func (j *job) checkAtomic() error {
	a := j.spec.Atomic
	switch {
	case a == nil:
		return nil
	case j.spec.Deferred || j.spec.Test || j.spec.Enqueue != nil:
		return fault.New(syscall.EINVAL, "only a job that runs its own command can be atomic")
	case j.m.Locks.Settings().OnContention == rules.ContentionObserve:
		return fault.New(syscall.EINVAL, "an atomic job must keep other programs out, and this mount only observes; "+
			"make it enforce its enqueues with 'dsfs set --on-contention wait'")
	case j.party.Process().PID == 0:
		return fault.New(syscall.EINVAL, "the daemon cannot see this process, so it could not tell the job's changes from others; "+
			"run the job in the daemon's pid namespace, or in one within it")
	case len(a.Keep) > rules.MaxRules || len(a.Logs) > 2 || len(a.Wants.SHR)+len(a.Wants.OLD) > maxDatasets:
		return fault.New(syscall.E2BIG, fmt.Sprintf("a job can have at most %d --keep globs", rules.MaxRules))
	}
	for _, glob := range a.Keep {
		if _, err := rules.Parse(rules.Exempt.String(), string(glob)); err != nil {
			return fault.New(syscall.EINVAL, "--keep: "+err.Error())
		}
	}
	return nil
}

// runKey tells the runs of one user's named job from all others.
func (j *job) runKey() string { return digest(fmt.Sprintf("%d:%s", j.user.UID, j.spec.Name)) }

// withAtomicClaims adds what an atomic job queues for besides its declared datasets:
// its turn, what an earlier attempt wanted, and what its last run wrote.
func (j *job) withAtomicClaims(claims []enq.Claim) ([]enq.Claim, error) {
	if j.spec.Atomic == nil {
		return claims, nil
	}
	wants, rname := j.spec.Atomic.Wants, j.id
	if j.spec.Restartable {
		wants.OLD, rname = slices.Concat(wants.OLD, j.lastWrote()), fmt.Sprintf("%d:%.200s", j.user.UID, j.spec.Name)
	}
	seen := map[ctl.Text]bool{}
	for i, name := range slices.Concat(wants.OLD, wants.SHR) {
		mode := enq.Shared
		if i < len(wants.OLD) {
			mode = enq.Exclusive
		}
		if !seen[name] && !j.m.Locks.Exempt(string(name)) && j.m.MayHold(j.user, string(name), mode) == nil {
			claims = j.m.Locks.Claims(claims, j.m.Files.File(string(name)), mode)
		}
		seen[name] = true
	}
	turn, err := j.m.Locks.Named("systems", atomicQName, rname)
	return append(claims, enq.Claim{Resource: turn, Mode: enq.Exclusive}), err
}

// lastWrote returns the files that the last run of a named job wrote. They only spare
// it a deadlock, so a list that is missing or damaged counts as empty.
func (j *job) lastWrote() (names []ctl.Text) {
	data, err := store.Private(j.m.Store).ReadFile(path.Join(wroteDir, j.runKey()))
	if err != nil || json.Unmarshal(data, &names) != nil {
		return nil
	}
	return names
}

// rememberWrote stores the list for lastWrote. The job still has its turn.
func (j *job) rememberWrote(files []string) {
	var names []ctl.Text
	for _, name := range files[:min(len(files), maxWrote)] {
		names = append(names, ctl.Text(name))
	}
	if slices.Equal(names, j.lastWrote()) {
		return
	}
	private := store.Private(j.m.Store)
	data, _ := json.Marshal(names) // every Text can be encoded
	_ = private.Mkdir(wroteDir, 0o700)
	_ = private.WriteFile(path.Join(wroteDir, j.runKey()), data, 0o600) // see lastWrote
}

// isEnclosed reports whether the transaction of a job around this one takes a dataset.
func (j *job) isEnclosed(name string) bool {
	return j.within.For(name) != nil && !j.m.Locks.Exempt(name)
}

// intercept sends the changes by the job's members to its transaction, if that needs them.
func (j *job) intercept() {
	if j.allocation.Txn() != nil {
		j.retain(atomicjob.New(j.atomicOptions()))
	}
}

func (j *job) retain(a *atomicjob.Job) {
	j.transaction = &transaction{Job: a, tookAway: map[string]bool{}, stop: func() {}}
	if a.Log() != nil { // or else the last daemon has ended it
		j.transaction.stop = j.hold.Retain(j.party.Process(), a)
	}
}

func (j *job) atomicOptions() atomicjob.Options {
	opts := atomicjob.Options{ID: j.id, Memory: j.m.Memory, Hold: j.hold, Log: j.allocation.Txn(), Parent: j.within, Scope: j.allocation.Scope()}
	if a := j.spec.Atomic; a != nil {
		opts.Keep, opts.Logs = stringsOf(a.Keep), stringsOf(a.Logs)
	}
	opts.Members = func() proc.Members { return j.m.members(j.session) }
	opts.Strike = func() {
		stuck.Run(strikePatience, func() { opts.Members().Strike(j.party.Process()) })
	}
	return opts
}

func stringsOf(texts []ctl.Text) (all []string) {
	for _, text := range texts {
		all = append(all, string(text))
	}
	return all
}

// markProvisional keeps other programs from relying on the datasets that an abnormal
// end of the job would delete or restore. It comes before any is created.
func (j *job) markProvisional(dds []dataset.DD) error {
	for _, dd := range dds {
		st, _ := j.m.Store.Stat(dd.Dataset) // the zero Before is for one that is missing
		// The changes beneath a directory are marked one by one.
		if !dd.Exclusive() || st.Mode&syscall.S_IFMT == syscall.S_IFDIR {
			continue
		}
		before := locks.BeforeOf(st.Mode, st.Uid)
		_, err := j.within.Mark(dd.Dataset, before)
		if err == nil && (dd.Abnormal != dataset.Keep || j.spec.Atomic != nil) && !j.m.Locks.Exempt(dd.Dataset) {
			err = j.hold.MarkProvisional(dd.Dataset, before)
		}
		if err != nil {
			return err
		}
		j.m.Files.Unsettle(dd.Dataset)
	}
	return nil
}

// rollingOff returns the step that removes an old generation: remove, unless a job
// around this one must be able to put it back.
func (j *job) rollingOff(generation string, remove func() error) func() error {
	outer := j.within.For(generation)
	if outer == nil {
		return remove
	}
	unlink := func(name string, _ func() error) error {
		st, _ := j.m.Store.Stat(name) // the removal will meet any error
		if _, err := outer.Mark(name, locks.BeforeOf(st.Mode, st.Uid)); err != nil {
			return err
		}
		return j.m.Store.Changing(name, func() error {
			// If that job has ended, the next new generation rolls this one off.
			return outer.Do(func(log *txn.Txn) error { return log.Remove(name) }, func() error { return nil })
		})
	}
	return func() error { return store.Remove(j.m.Store, store.Job{User: j.user, Unlink: unlink}, generation) }
}

// closeTransaction stops the changes of the job's members, and returns how the job
// really ends: one that is doomed ends abnormally, whatever its command says.
func (j *job) closeTransaction(how ending) ending {
	t := j.transaction
	if t == nil {
		return how
	}
	if how.outcome == store.Normal {
		t.cutShort = j.endUnfinishedSteps()
	}
	if t.Close(how.outcome == store.Normal) {
		return how
	}
	doom := t.Doomed()
	if doom == nil {
		return how
	}
	j.m.members(j.session).Kill(j.party.Process())
	if errors.Is(doom.Cause, syscall.EDEADLK) {
		return ending{outcome: store.Abnormal, exit: statusBusy}
	}
	return ending{outcome: store.Abnormal, exit: statusRefused}
}

// endUnfinishedSteps rolls back the steps that may share the job's transaction and have
// had no verdict, since a commit would make half of each final. It returns the names of
// those that were still running.
func (j *job) endUnfinishedSteps() (running []string) {
	j.m.mu.Lock()
	steps := j.m.nested(j.session)
	j.m.mu.Unlock()
	restores := func(dd ctl.DD) bool { return dd.Abnormal == dataset.Restore }
	steps = slices.DeleteFunc(steps, func(s *session) bool { return s.spec.Atomic == nil && !slices.ContainsFunc(s.spec.DDs, restores) })
	for _, step := range steps {
		if !step.party.Process().Dying() {
			running = append(running, step.name())
		}
		step.abandon(fault.New(syscall.ECANCELED, "the job that encloses it has ended"))
	}
	for _, step := range steps {
		<-step.ended
	}
	return running
}

// undoing is the txn.Around of the job's rollback.
func (j *job) undoing(r txn.Record, step func() error) error {
	name := cmp.Or(r.To, r.Name)
	if j.transaction != nil && (r.Op == txn.Created || r.Op == txn.Renamed) && j.exists(name) {
		j.transaction.tookAway[name] = true
	}
	return j.m.Files.Undoing(r, step)
}

func (j *job) exists(name string) bool {
	_, err := j.m.Store.Stat(name)
	return err == nil
}

// doom returns why the job was stopped and rolled back, or nil.
func (j *job) doom() error {
	if j.transaction == nil || j.transaction.Doomed() == nil {
		return nil
	}
	return fmt.Errorf("job %s was stopped and rolled back: %w", ctl.Quote(j.name()), j.transaction.Doomed().Cause)
}

// reportAtomic tells the client and the history what came of an atomic job.
func (j *job) reportAtomic(reply *ctl.Reply, e *history.Entry) {
	t := j.transaction
	if t == nil || j.hold.Check() != nil {
		return
	}
	for _, step := range t.cutShort {
		reply.Notes = append(reply.Notes, fmt.Sprintf("step %s had not ended when its job did, and is rolled back; make the script wait for it", ctl.Quote(step)))
	}
	if e.Outcome == history.Abnormal {
		j.activity.TakeBack(func(name string) bool { return !t.Outside(name) && !j.m.Locks.Exempt(name) })
	}
	if j.spec.Atomic == nil {
		return
	}
	result := j.allocation.Result()
	changes := atomicjob.ChangesOf(result.Records, func(name string) bool { return t.tookAway[name] || result.Committed && j.exists(name) })
	if result.Committed {
		if j.spec.Restartable {
			j.rememberWrote(changes.Files())
		}
		// A step's changes are not final, and are undone with the rest of its job's.
		if j.spec.Restartable && j.within == nil && j.m.RecordRun != nil {
			j.m.RecordRun(j.user.UID, j.name(), result.Records)
		}
		return
	}
	e.RolledBack = e.Outcome == history.Abnormal
	if undone := changes.Without(result.Left).Undone(); undone != "" {
		reply.Notes = append(reply.Notes, fmt.Sprintf("job %s is rolled back: %s", ctl.Quote(j.name()), undone))
	}
	for _, left := range result.Left {
		reply.Notes = append(reply.Notes, fmt.Sprintf("%s is left as it is, since %s", ctl.Quote(left.Name), left.Why))
	}
	for _, name := range t.Exempt() {
		reply.Notes = append(reply.Notes, fmt.Sprintf("%s is exempt, so the job's changes to it stay", ctl.Quote(name)))
	}
	if doom := t.Doomed(); doom != nil && errors.Is(doom.Cause, syscall.EDEADLK) {
		reply.Wants = new(atomicjob.WantsOf(slices.Concat(j.hold.Claims(), doom.Wanted), maxDatasets))
	}
}

// endTransaction comes with the release of the job's hold.
func (j *job) endTransaction() {
	if j.transaction != nil {
		j.transaction.stop()
		j.transaction.End()
	}
}
