package store

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// An Outcome is how a job ended.
type Outcome string

// The outcomes of a job.
const (
	Normal   Outcome = "normal"
	Abnormal Outcome = "abnormal"
	// Unstarted means that the command never ran. What was created for it is
	// removed, and no disposition applies.
	Unstarted Outcome = "unstarted"

	running Outcome = "running"
)

// ErrUnfinished is wrapped by the error from Allocate, End or Recover if a job
// is still in the journal. Keep its datasets from use, and try again.
var ErrUnfinished = errors.New("the job's dispositions are not yet complete")

var errTaken = errors.New("another system has taken over the job's dispositions")

// An Allocation is the datasets of one job, from Allocate until their
// dispositions are applied.
type Allocation struct {
	intent intent
	store  *Store
	// outputs has all that the job may write and keep, journalled or not.
	outputs []entry
	// dir is its place in StateDir, or empty if it is not in the journal.
	dir string

	// outcome and system are what the journal has in the intent's name.
	outcome Outcome
	system  string
}

// Datasets returns the names that Allocate created or End may change.
func (a *Allocation) Datasets() []string {
	var names []string
	for _, e := range a.intent.Entries {
		names = append(names, string(e.Dataset))
	}
	return names
}

// End durably applies the dispositions for an outcome. Unless that is Normal,
// first stop the job's processes and end the allocations of the jobs nested in it.
//
// A disposition that fails is not tried again, since the dataset will have
// moved on. The error then says where any saved content has been kept.
func (a *Allocation) End(outcome Outcome) error {
	if a.dir == "" {
		return nil
	}
	err := a.end(outcome)
	if !errors.Is(err, ErrUnfinished) {
		a.dir = ""
	}
	return err
}

func (a *Allocation) end(outcome Outcome) (err error) {
	if a.outcome != running {
		outcome = a.outcome
	} else if outcome == Normal {
		if err = a.flush(); err != nil {
			outcome = Abnormal
		}
	}
	if failed := a.fenced(); failed != nil {
		return failed
	}
	if failed := a.record(outcome); failed != nil {
		return errors.Join(err, failed)
	}
	unrestored := false
	for i, e := range a.intent.Entries {
		if a.fenced() != nil {
			break
		}
		if !e.restores(outcome) {
			err = errors.Join(err, a.dispose(e))
		} else if failed := a.restore(i); failed != nil {
			unrestored = true
			err = errors.Join(err, fmt.Errorf("%w; its old content is %s/%s in the backing directory", e.wrap("restore", failed), StateDir, a.keptName(i)))
		}
	}
	if failed := a.fenced(); failed != nil {
		return failed
	}
	if unrestored {
		return errors.Join(err, unfinished(a.keep()))
	}
	return errors.Join(err, a.forget())
}

func (a *Allocation) fenced() error { return a.intent.Job.fenced() }

// flush makes the job's work durable, before the journal says to trust it.
func (a *Allocation) flush() error {
	for _, e := range a.outputs {
		err := a.store.inParent(a.intent.Job.User, string(e.Dataset), func(dir int, base string) error {
			var st unix.Stat_t
			if err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
				return err
			}
			fd, err := openBeneath(dir, base, unix.O_RDONLY|unix.O_NONBLOCK, 0)
			if err == unix.ENOENT {
				return err
			} else if err != nil { // the job has left something that cannot be read
				return a.store.syncAll()
			}
			defer unix.Close(fd)
			return unix.Fsync(fd)
		})
		if err != nil && err != unix.EINVAL { // EINVAL: the filesystem has no fsync
			return fmt.Errorf("%w; the abnormal dispositions were applied", e.wrap("write out", err))
		}
	}
	return nil
}

// dispose applies any disposition but the restoring of content.
func (a *Allocation) dispose(e entry) error {
	var remove bool
	switch a.outcome {
	case Normal:
		remove = e.Normal == Delete
	case Abnormal:
		remove = e.Abnormal != Keep
	default:
		remove = e.Created
	}
	switch {
	case remove:
		return e.wrap("delete", a.store.remove(a.intent.Job, string(e.Dataset)))
	case e.Generation && a.outcome != Normal:
		return e.wrap("set aside", a.store.setAside(a.intent.Job, string(e.Dataset)))
	}
	return nil
}
