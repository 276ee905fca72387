package job

import (
	"encoding/json"
	"slices"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/store"
)

// beginStep enters a named job as a step of the nearest named job around it. If
// that is a restart which skips the step, it returns the step's earlier run.
func (j *job) beginStep() (skipped *step) {
	if !j.spec.Restartable {
		return nil
	}
	// The items of a queue run in no fixed order, and have --resume instead.
	i := slices.IndexFunc(j.outer, func(outer *session) bool { return outer.spec.Restartable || outer.spec.Deferred })
	if i < 0 || j.outer[i].running.Load() == nil {
		return nil
	}
	r := j.outer[i].running.Load()
	j.outer[i].firstStep()
	declared, _ := json.Marshal(ctl.JobSpec{SHR: j.spec.SHR, OLD: j.spec.OLD, DDs: j.spec.DDs}) // it came as JSON
	s := &step{Name: string(j.spec.Name), Declared: digest(string(declared)), Command: digest(string(j.spec.Command), j.spec.CommandDigest)}

	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.plan; p != nil {
		skipped = p.take(&p.skip, s)
		if skipped != nil {
			return skipped
		}
		// The steps after one that is new may depend on it.
		j.previous = p.take(&p.rerun, s)
		if j.previous == nil {
			r.drop(p.skip)
			p.skip, p.rerun = nil, append(p.skip, p.rerun...)
		} else { // in case it is refused
			s.Views, s.Appends = j.previous.Views, j.previous.Appends
		}
	}
	if len(r.Steps) < maxSteps {
		j.stepOf, j.step, r.Steps = r, s, append(r.Steps, s)
	} else {
		j.previous = nil
	}
	return nil
}

// firstStep has a job's goroutine call shareRestart, once.
func (s *session) firstStep() { s.stepOnce.Do(func() { close(s.stepped) }) }

// shareRestart makes a restart of the job wait for this run, which has not failed yet.
func (j *job) shareRestart() {
	if claim, err := j.restartClaim(enq.Shared); err == nil && !j.spec.Restart {
		// If a restart is already there, the two runs are as any two jobs.
		_ = j.hold.TryBecome(append(slices.Clone(j.hold.Claims()), claim))
	}
}

// startStep records what a granted step would leave for a restart, should the
// daemon die before it ends.
func (j *job) startStep() {
	r := j.stepOf
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	j.step.Views, j.step.Appends = j.groupStates(), nil
	for i, dd := range j.spec.DDs {
		if dd.Status == dataset.Mod {
			j.step.Appends = append(j.step.Appends, encode(j.datasets[i]))
		}
	}
	if len(j.step.Views) > 0 || len(j.step.Appends) > 0 {
		r.save()
	}
}

// endStep records how a step ended, while it still holds its datasets.
func (j *job) endStep(outcome store.Outcome, exit int) {
	r := j.stepOf
	if r == nil || outcome == store.Unstarted || j.hold.Check() != nil {
		return
	}
	// A step that a restart skips must have its work on the disk.
	for _, name := range j.exclusive {
		if outcome == store.Normal && store.Flush(j.m.Store, j.user, name) != nil {
			outcome = store.Abnormal
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	stamp := j.m.stamper(r.user)
	if outcome == store.Normal {
		names := slices.Clone(r.undoable)
		for _, d := range j.declared() {
			names = append(names, encode(d.Name))
		}
		r.complete(j.step, exit, names, stamp)
	}
	r.noteMade(j, stamp)
	r.save()
}
