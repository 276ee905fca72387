package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

func (j *job) identity() ctl.StepIdentity {
	if j.spec.Identity == nil {
		return ctl.StepIdentity{}
	}
	return *j.spec.Identity
}

// beginStep enters a job as a step of the nearest named job around it. If that is a
// restart, it may skip the step.
func (j *job) beginStep() error {
	// An unnamed job that changes nothing is only a part of the script.
	writes := j.spec.Atomic != nil || len(j.spec.OLD) > 0 || slices.ContainsFunc(j.spec.DDs, func(dd ctl.DD) bool { return dd.On("").Exclusive() })
	if !j.spec.Restartable && (!writes || !j.recorded()) {
		return nil
	}
	// A failed atomic job is undone with all its steps, so a restart may skip none.
	if j.insideAtomic() {
		return nil
	}
	// The items of a queue run in no fixed order, and have --resume instead.
	i := slices.IndexFunc(j.outer, func(outer *session) bool { return outer.spec.Restartable || outer.spec.Deferred })
	if i < 0 || j.outer[i].running.Load() == nil {
		return nil
	}
	r := j.outer[i].running.Load()
	j.outer[i].firstStep()
	if j.attempt == nil {
		if err := j.askRun(r, j.outer[:i]); err != nil {
			return fault.New(syscall.ECANCELED, err.Error())
		}
	}
	if a := j.attempt; a != nil && a.skip {
		j.fixGroupsAs(a.previous.Groups)
	} else if a != nil {
		j.notes = slices.Clone(a.notes)
	}
	return nil
}

func (j *job) insideAtomic() bool {
	return slices.ContainsFunc(j.outer, func(outer *session) bool { return outer.spec.Atomic != nil })
}

// askRun has a run decide on this step. between has the unnamed jobs that lie between them.
func (j *job) askRun(r *restartable, between []*session) error {
	s, variables := j.describeStep(r)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.keep()
	r.stepped = true
	for _, wrapper := range between {
		if step := wrapper.begun.Swap(nil); step != nil {
			r.Wraps(step)
			cmp.Or(r.attempts[wrapper.id], new(attempt)).wraps = true
		}
	}
	if !j.spec.Restartable && r.Refusal == nil && (r.NamedOnly || slices.Contains(r.Wrappers, s.Command)) {
		return nil
	}
	r.checkOthers(s)
	d, err := r.Ask(s, variables, newLook(j.m.Store))
	if err != nil {
		return err
	}
	a := &attempt{step: s, previous: d.Previous, holds: d.Holds, notes: d.Warnings, skip: d.Skip}
	if d.Why != "" {
		a.notes = slices.Insert(a.notes, 0, d.Why)
	}
	r.attempts[j.id] = a
	j.attempting(r, a)
	return nil
}

// attempting gives the job what its run has decided.
func (j *job) attempting(r *restartable, a *attempt) {
	j.asked, j.attempt = r, a
	if a.skip {
		return
	}
	j.stepOf, j.step, j.previous, j.takesBack = r, a.step, a.previous, a.holds
	if a.begun && !a.wraps {
		j.begun.Store(a.step)
	}
}

func (j *job) commandDigest() string { return digest(string(j.spec.Command), j.spec.CommandDigest) }

// inputVariable is the variable that stands for a step's standard input.
const inputVariable = "standard input"

// describeStep returns the step's record, and a digest of each variable that it has.
func (j *job) describeStep(r *restartable) (*restart.Step, map[string]string) {
	declared, _ := json.Marshal(ctl.JobSpec{SHR: j.spec.SHR, OLD: j.spec.OLD, DDs: j.spec.DDs}) // it came as JSON
	id := j.identity()
	s := &restart.Step{
		Name: string(j.spec.Name), Declared: digest(string(declared)), Command: j.commandDigest(),
		Arguments: id.Arguments, Code: id.Code, System: store.System(j.m.Store), Atomic: j.spec.Atomic != nil,
	}
	input := string(id.Input)
	variables := map[string]string{inputVariable: digest(input)}
	if !path.IsAbs(input) || strings.HasSuffix(input, " (deleted)") {
		// Nobody can look into a pipe or a here-document, but the job's arguments may be in it.
		variables[inputVariable] = r.command
	}
	maps.Copy(variables, id.Variables)
	// What the job inherited differs between cron and a terminal, so only what its script set counts.
	s.SetVariables(variables, func(name string) (inherited bool) {
		if name == inputVariable {
			return input == r.input || input == ""
		}
		return r.variables[name] == variables[name]
	})
	return s, variables
}

// firstStep has a job's goroutine call shareRestart, once.
func (s *session) firstStep() { s.stepOnce.Do(func() { close(s.stepped) }) }

// shareRestart makes a restart of the job wait for this run, which has not failed yet.
func (j *job) shareRestart() {
	if claim, err := j.restartClaim(enq.Shared); err == nil && !j.spec.Restart && !j.hold.Covers([]enq.Claim{claim}) {
		// If a restart is already there, the two runs are as any two jobs.
		_ = j.hold.TryBecome(append(slices.Clone(j.hold.Claims()), claim))
	}
}

// takeBack undoes what the failed run's steps did, before the first of them runs
// again. The step then gives up the datasets that it held only for that.
func (j *job) takeBack() error {
	r := j.stepOf
	if r == nil || !r.Restarted {
		return nil
	}
	r.mu.Lock()
	err := r.TakeBack(j.takesBack, func() restart.Look { return newLook(j.m.Store) }, j.undo)
	j.attempt.holds = nil
	r.keep()
	r.mu.Unlock()
	if err != nil {
		return fault.New(syscall.ECANCELED, err.Error())
	}
	if len(j.takesBack) == 0 {
		return nil
	}
	j.takesBack = nil
	claims, err := j.claims()
	if err != nil {
		return err
	}
	return j.hold.TryBecome(claims)
}

// undo removes a dataset or cuts it short. What that takes away is kept as a version.
func (j *job) undo(u restart.Undo) error {
	name := restart.Decode(u.Name)
	size, modified, cut := u.To.File()
	fd, err := j.m.Store.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	note := versions.Note{Name: name, Why: versions.Failed, UID: j.user.UID, Job: u.Step, Offset: size}
	owner := store.Job{User: j.user, Fence: j.hold.Check}
	keep, change := j.m.Versions.Link, func() error { return store.Remove(j.m.Store, owner, name) }
	what := fmt.Sprintf("%s, which step %s created in the failed run, is removed", ctl.Quote(name), ctl.Quote(u.Step))
	if cut {
		keep, change = j.m.Versions.Copy, func() error { return j.m.Store.Cut(owner, name, size, modified) }
		what = fmt.Sprintf("what step %s added to %s in the failed run is taken back", ctl.Quote(u.Step), ctl.Quote(name))
	}
	kept, err := keep(fd, note)
	if err != nil {
		return fmt.Errorf("keep it as a version: %w", err)
	}
	err = j.m.Versions.Sync(kept)
	if err == nil {
		err = change()
	}
	if err != nil {
		_ = j.m.Versions.Drop(kept) // at worst it stays until it is old
		return err
	}
	const maxNotes = 20
	if len(j.notes) < maxNotes {
		j.notes = append(j.notes, what+"; 'dsfs versions' has it")
	}
	return nil
}

// startStep records a step before it can change anything.
func (j *job) startStep() error {
	r := j.stepOf
	if r == nil {
		return nil
	}
	views, uses := j.groupStates(), j.usesAtStart()
	r.mu.Lock()
	defer r.mu.Unlock()
	if overflowed := r.Overflowed; !j.attempt.begun {
		j.step.Views, j.step.Uses = views, uses
		j.attempt.begun = r.Begin(j.step, j.previous)
		if j.attempt.begun {
			j.begun.Store(j.step)
		} else if overflowed {
			return nil
		}
	}
	if err := r.save(); err != nil {
		return fmt.Errorf("cannot record the step, so a restart could repeat it: %w; make room in the backing directory, or run the step outside its job", err)
	}
	return nil
}

// beforeVerdict records that an atomic step is about to commit. If the daemon dies
// before endStep, a restart must not take the step to have been rolled back.
func (j *job) beforeVerdict(outcome store.Outcome) {
	if j.spec.Atomic == nil || outcome != store.Normal || j.begun.Load() == nil || j.hold.Check() != nil {
		return
	}
	r := j.stepOf
	r.mu.Lock()
	defer r.mu.Unlock()
	j.step.Atomic = false
	r.saveOrWarn()
}

// endStep records how a step ended, while it still holds its datasets.
func (j *job) endStep(outcome store.Outcome, exit int) {
	r := j.stepOf
	if j.begun.Load() == nil || j.hold.Check() != nil {
		return
	}
	rolledBack := j.spec.Atomic != nil && outcome != store.Normal
	// A step that a restart skips must have its work on the disk.
	for _, name := range j.writable() {
		if outcome == store.Normal && store.Flush(j.m.Store, j.user, name) != nil {
			outcome = store.Abnormal
		}
	}
	var inner *restart.Record
	if own := j.running.Load(); own != nil {
		own.mu.Lock()
		defer own.mu.Unlock()
		inner = &own.Record
	}
	groups := j.fixedGroups()
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.saveOrWarn()
	if j.attempt.ended { // under the last daemon
		return
	}
	j.attempt.ended = true
	look := newLook(j.m.Store)
	j.finishUses(look)
	if inner != nil {
		j.step.Include(inner, look)
	}
	j.addUndeclared()
	j.step.Groups, j.step.Atomic = groups, rolledBack
	r.ForgetCutOutputs(look)
	if outcome == store.Normal {
		j.step.Printed(restart.Encode(j.appendsTo()), look)
		r.Complete(j.step, exit, j.checkpointNames(), look)
	} else {
		j.step.Fail()
	}
	if outcome != store.Unstarted {
		r.noteMade(j, look)
	}
}
