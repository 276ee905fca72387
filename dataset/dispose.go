package dataset

import (
	"errors"
	"fmt"
	"sync"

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

// ErrUnfinished is wrapped by the error from End or Recover if a job is still
// in the journal. Keep its datasets from use, and try again.
var ErrUnfinished = errors.New("the job's dispositions are not yet complete")

var errTaken = errors.New("another system has taken over the job's dispositions")

// An Allocation is the datasets of one job, from Allocate until their
// dispositions are applied.
type Allocation struct {
	intent intent
	store  *Store
	// dir is its place in StateDir, or empty if it needs no journal.
	dir string

	mu sync.Mutex
	// outcome and system are what the journal has in the intent's name.
	outcome Outcome
	system  string
	ended   bool
	err     error
}

// Datasets returns the names that Allocate created or End may change.
func (a *Allocation) Datasets() []string {
	var names []string
	for _, e := range a.intent.Entries {
		names = append(names, string(e.Dataset))
	}
	return names
}

// End durably applies the dispositions for an outcome. Stop the job's processes
// first, unless it ended normally.
//
// A disposition that fails is not tried again, since the dataset will have
// moved on. The error then says where any saved content has been kept.
func (a *Allocation) End(outcome Outcome) error {
	if a.dir == "" {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ended {
		if a.err = a.end(outcome); errors.Is(a.err, ErrUnfinished) {
			return a.err
		}
		a.ended = true
		a.store.state.live.remove(a.dir)
	}
	if a.err == nil && outcome == Normal && a.outcome != Normal {
		return errors.New("the abnormal dispositions were applied, because the job or one that encloses it had already failed")
	}
	return a.err
}

func (a *Allocation) end(outcome Outcome) (err error) {
	if a.outcome != running {
		outcome = a.outcome
	} else if outcome == Normal {
		if err = a.flush(); err != nil {
			outcome = Abnormal
		}
	}
	if outcome != Normal {
		// Otherwise a step could later restore what it saved in mid-job.
		for _, step := range a.store.state.live.within(a) {
			// Any other failure is reported to the step's own job.
			if failed := step.End(Abnormal); errors.Is(failed, ErrUnfinished) {
				return failed
			}
		}
	}
	if failed := a.record(outcome); failed != nil {
		return errors.Join(err, failed)
	}
	unrestored := false
	for i, e := range a.intent.Entries {
		if !e.restores(outcome) {
			err = errors.Join(err, a.dispose(e))
		} else if failed := a.restore(i); failed != nil {
			unrestored = true
			err = errors.Join(err, fmt.Errorf("%w; its old content is %s/%s in the backing directory", e.wrap("restore", failed), StateDir, a.keptName(i)))
		}
	}
	if unrestored {
		return errors.Join(err, unfinished(a.keep()))
	}
	return errors.Join(err, a.forget())
}

// flush makes the job's work durable, before the journal says to trust it.
func (a *Allocation) flush() error {
	for _, e := range a.intent.Entries {
		if e.Normal != Keep {
			continue
		}
		err := a.store.inParent(a.intent.Job.User, string(e.Dataset), func(dir int, base string) error {
			fd, err := openBeneath(dir, base, unix.O_RDONLY|unix.O_NONBLOCK, 0)
			if err == unix.ENOENT {
				return err
			} else if err != nil { // the job has left something that cannot be read
				return a.store.syncAll()
			}
			defer unix.Close(fd)
			return unix.Fsync(fd)
		})
		if err != nil && err != unix.EINVAL { // EINVAL: not a file that has data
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
		return e.wrap("delete", a.store.remove(a.intent.Job.User, string(e.Dataset)))
	case e.Generation && a.outcome != Normal:
		return e.wrap("set aside", a.store.setAside(a.intent.Job.User, string(e.Dataset)))
	}
	return nil
}
