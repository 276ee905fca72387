package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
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
		if dd.Abnormal == dataset.Restore && j.m.Locks.Exempt(name) {
			return dd.Wrap(fault.New(syscall.EINVAL, ctl.Quote(name)+" is exempt from enqueues, so restore could erase what other programs write; use keep, or remove the rule"))
		}
		if dd.Status != dataset.Mod {
			continue
		}
		appends = append(appends, name)
		if j.m.Locks.Exempt(name) {
			return dd.Wrap(fault.New(syscall.EINVAL, ctl.Quote(name)+" is exempt from enqueues, so mod cannot make its writes append; use old, and open it to append"))
		}
	}
	if len(dds) == 0 && j.spec.Atomic == nil {
		return nil
	}
	j.hold.AppendOnly(appends)
	for i := range dds {
		if err := j.reuse(&dds[i]); err != nil {
			return fmt.Errorf("DD %s: %w", dds[i].Name, err)
		}
	}
	if err := j.markProvisional(dds); err != nil {
		return err
	}
	owner := j.disposer()
	owner.SharedCache = j.hasDBHome()
	j.allocation, err = j.m.Dispose.Allocate(j.start, owner, dds)
	if err != nil {
		return err
	}
	j.intercept()
	return context.Cause(j.start)
}

// disposer describes the job to package dispose.
func (j *job) disposer() dispose.Job {
	owner := store.Job{Name: string(j.spec.Name), User: j.user, Umask: j.spec.Umask, Mark: j.spec.Mark, Fence: j.hold.Check}
	return dispose.Job{
		Job: owner, ID: j.id, Keep: j.keepAllocation, Note: j.note(), Undoes: j.joinsWrite,
		Atomic: j.spec.Atomic != nil, Within: j.within.Log(), Covers: j.isEnclosed, Around: j.undoing,
	}
}

// joinsWrite reports whether a dataset has just been emptied by a whole write, as in
// 'dsfs run ... >FILE'. Only that write has the old content, so it fails if the job does.
func (j *job) joinsWrite(name string) bool {
	fail := j.m.Files.FreshWrite(name)
	if fail != nil {
		j.joined, j.failWrites = append(j.joined, name), append(j.failWrites, fail)
	}
	return fail != nil
}

// hasDBHome reports whether the job's programs are told to use a cache of Berkeley DB's.
func (j *job) hasDBHome() bool {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", j.party.Process().PID)) // the daemon may not see it
	return strings.Contains("\x00"+string(environment), "\x00DB_HOME=") || strings.Contains(string(j.spec.Command), "DB_HOME")
}

// journalled reports whether the job has dispositions that recovery would complete.
func (j *job) journalled() bool { return j.allocation.Journalled() }

// dispose applies the job's dispositions. If the lease is lost it leaves them to
// recovery, since the datasets may be another host's by now.
func (j *job) dispose(outcome store.Outcome) error {
	if j.hold == nil {
		return nil
	}
	if outcome == store.Abnormal {
		j.m.endSteps(j.session, j.journalled())
		for _, fail := range j.failWrites {
			fail("job " + ctl.Quote(j.name()) + " failed")
		}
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
	for j.allocation != nil && j.hold.Check() == nil && errors.Is(j.allocation.End(outcome), txn.ErrUnfinished) {
		if j.m.stopping() {
			return
		}
		time.Sleep(retryDelay)
	}
	j.release()
}
