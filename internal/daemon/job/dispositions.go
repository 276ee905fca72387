package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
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
		appends = append(appends, name)
		if j.m.Locks.Exempt(name) {
			return dd.Wrap(fault.New(syscall.EINVAL, ctl.Quote(name)+" is exempt from enqueues, so mod cannot make its writes append; use old, and open it to append"))
		}
	}
	if len(dds) == 0 {
		return nil
	}
	j.hold.AppendOnly(appends)
	owner := store.Job{Name: string(j.spec.Name), User: j.user, Umask: j.spec.Umask, Mark: j.spec.Mark, Fence: j.hold.Check}
	for i := range dds {
		if err := j.reuse(&dds[i]); err != nil {
			return fmt.Errorf("DD %s: %w", dds[i].Name, err)
		}
	}
	j.allocation, err = store.Allocate(j.start, j.m.Store, owner, dds, j.note())
	if err != nil {
		return err
	}
	return context.Cause(j.start)
}

// journalled reports whether the job has dispositions that recovery would complete.
func (j *job) journalled() bool { return j.allocation != nil && len(j.allocation.Datasets()) > 0 }

// dispose applies the job's dispositions. If the lease is lost it leaves them to
// recovery, since the datasets may be another host's by now.
func (j *job) dispose(outcome store.Outcome) error {
	if j.hold == nil {
		return nil
	}
	if outcome == store.Abnormal {
		j.m.endSteps(j.session, j.journalled())
	}
	j.awaitWrites()
	err := j.hold.Check()
	if err == nil && j.allocation != nil {
		err = j.allocation.End(outcome)
		if err != nil {
			j.m.Log.Error("a disposition failed", "job", j.spec.Name, "error", err)
		}
	}
	if err == nil && outcome == store.Normal {
		err = j.rollOff()
	}
	return err
}

// awaitWrites returns once what the job's members wrote and closed has been
// committed or undone. The kernel reports a close after the process has gone.
func (j *job) awaitWrites() {
	if len(j.exclusive) == 0 {
		return
	}
	if !j.spec.Deferred {
		j.m.Files.SettleFiles(nil) // a write through .ctl/text/ takes effect at its close
	}
	j.m.Files.AwaitWrites(j.exclusive)
}

// persist keeps the holds of a job that is stuck in the journal until it is out.
// Otherwise the next mount would undo the work of later jobs.
func (j *job) persist(outcome store.Outcome) {
	for j.hold.Check() == nil && errors.Is(j.allocation.End(outcome), store.ErrUnfinished) {
		if j.m.stopping() {
			return
		}
		time.Sleep(retryDelay)
	}
	j.release()
}

// Recover completes the dispositions of the jobs that a dead system left, after
// killing what is left of their processes on this host. If it fails, their
// datasets must not be granted.
func Recover(s *store.Store, system string, log *slog.Logger) error {
	err := s.Recover(system, func(j store.Job) {
		log.Warn("completing the dispositions of an unfinished job", "job", j.Name, "uid", j.User.UID, "system", system)
		proc.KillMarked(j.Mark, j.User.UID)
	}, nil)
	if errors.Is(err, store.ErrUnfinished) {
		return fmt.Errorf("recovery: %w", err)
	} else if err != nil {
		log.Error("a disposition failed", "error", err)
	}
	return nil
}
