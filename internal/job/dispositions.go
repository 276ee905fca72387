package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/internal/ctl"
	"dsfs/internal/fault"
	"dsfs/internal/proc"
)

// retryDelay is the pause between attempts to write to a journal that has failed.
const retryDelay = time.Second

// allocate readies the datasets of a granted job's DDs.
func (j *job) allocate() (err error) {
	var dds []dataset.DD
	var appends []string
	for i, dd := range j.spec.DDs {
		name := j.datasets[i]
		if dd.Name != "" {
			dds = append(dds, dd.On(name))
		}
		if dd.Status != dataset.Mod {
			continue
		}
		if appends = append(appends, name); j.m.Locks.Exempt(name) {
			return dd.Wrap(fault.New(syscall.EINVAL, ctl.Quote(name)+" is exempt from enqueues, so mod cannot make its writes append; use old, and open it to append"))
		}
	}
	if len(dds) == 0 {
		return nil
	}
	j.hold.AppendOnly(appends)
	owner := dataset.Job{Name: string(j.spec.Name), User: j.user, Umask: j.spec.Umask, Mark: j.spec.Mark, Fence: j.hold.Check}
	if j.allocation, err = j.m.Store.Allocate(j.start, owner, dds); err != nil {
		return err
	}
	return context.Cause(j.start)
}

// dispose applies the job's dispositions. If the lease is lost it leaves them to
// recovery, since the datasets may be another host's by now.
func (j *job) dispose(outcome dataset.Outcome) error {
	if j.hold == nil {
		return nil
	}
	if j.allocation != nil && outcome == dataset.Abnormal && len(j.allocation.Datasets()) > 0 {
		j.m.endSteps(j.session)
	}
	err := j.hold.Check()
	if err == nil && j.allocation != nil {
		if err = j.allocation.End(outcome); err != nil {
			j.m.Log.Error("a disposition failed", "job", j.spec.Name, "error", err)
		}
	}
	if err == nil && outcome == dataset.Normal {
		err = j.rollOff()
	}
	return err
}

// persist keeps the holds of a job that is stuck in the journal until it is out.
// Otherwise the next mount would undo the work of later jobs.
func (j *job) persist(outcome dataset.Outcome) {
	for j.hold.Check() == nil && errors.Is(j.allocation.End(outcome), dataset.ErrUnfinished) {
		if j.m.stopping() {
			return
		}
		time.Sleep(retryDelay)
	}
	j.release()
}

// endSteps ends the jobs with DDs that are nested in s, and waits for them. A
// step that ended later could restore what it had saved in mid-job.
func (m *Manager) endSteps(s *session) {
	m.mu.Lock()
	var steps []*session
	for other := range m.sessions {
		if s.encloses(other) {
			steps = append(steps, other)
			other.abandon(fault.New(syscall.ECANCELED, "the job that encloses it has failed"))
		}
	}
	m.mu.Unlock()
	for _, step := range steps {
		<-step.ended
	}
}

// encloses reports whether other has DDs, and was submitted by a member of s.
// The caller has the manager's mu.
func (s *session) encloses(other *session) bool {
	return len(s.anchor.lineage) > 0 && slices.Index(other.origin, s.anchor.lineage[0]) > 0
}

// Recover completes the dispositions of the jobs that a dead system left, after
// killing what is left of their processes on this host. If it fails, their
// datasets must not be granted.
func Recover(store *dataset.Store, system string, log *slog.Logger) error {
	err := store.Recover(system, func(j dataset.Job) {
		log.Warn("completing the dispositions of an unfinished job", "job", j.Name, "uid", j.User.UID, "system", system)
		proc.KillMarked(j.Mark, j.User.UID)
	}, nil)
	if errors.Is(err, dataset.ErrUnfinished) {
		return fmt.Errorf("recovery: %w", err)
	} else if err != nil {
		log.Error("a disposition failed", "error", err)
	}
	return nil
}
