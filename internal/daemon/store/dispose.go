package store

import (
	"errors"
	"fmt"

	"dsfs/dataset"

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
	// resumed means that an earlier attempt may have applied some dispositions.
	resumed bool
	// effects has what End has done, and complete is set once it has done all.
	effects  map[string]dataset.Effect
	complete bool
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
		err = a.flush()
		if err != nil {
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
	a.effects = map[string]dataset.Effect{}
	for i, e := range a.intent.Entries {
		if a.fenced() != nil {
			break
		}
		effect, failed := a.dispose(i)
		if failed != nil {
			effect, unrestored, err = dataset.Failed, unrestored || e.restores(outcome), errors.Join(err, failed)
		}
		if effect != "" {
			a.effects[string(e.Dataset)] = effect
		}
	}
	a.resumed = true
	if failed := a.fenced(); failed != nil {
		return failed
	}
	var failed error
	if unrestored {
		failed = unfinished(a.keep())
	} else {
		failed = a.forget()
	}
	a.complete = failed == nil
	return errors.Join(err, failed)
}

func (a *Allocation) fenced() error { return a.intent.Job.fenced() }

// flush makes the job's work durable, before the journal says to trust it.
func (a *Allocation) flush() error {
	for _, e := range a.outputs {
		if err := Flush(a.store, a.intent.Job.User, string(e.Dataset)); err != nil {
			return fmt.Errorf("%w; the abnormal dispositions were applied", e.wrap("write out", err))
		}
	}
	return nil
}

// Flush makes a dataset durable, with its alternate keys or, if it is a
// directory, with all that is beneath it. It is no error if the dataset is gone.
func Flush(s *Store, u User, name string) error {
	for _, name := range append(s.alternateKeys(u, name), name) {
		err := s.inParent(u, name, s.flushFile)
		if err != nil && err != unix.EINVAL { // EINVAL: the filesystem has no fsync
			return err
		}
	}
	return nil
}

func (s *Store) flushFile(dir int, base string) error {
	var st unix.Stat_t
	err := unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW)
	kind := st.Mode & unix.S_IFMT
	if err != nil || kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return err
	}
	fd, err := openBeneath(dir, base, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == unix.ENOENT {
		return err
	} else if err != nil { // the job has left something that cannot be read
		return s.syncAll()
	}
	defer unix.Close(fd)
	if kind == unix.S_IFDIR { // one call, however many files the tree has
		return unix.Syncfs(fd)
	}
	return unix.Fsync(fd)
}

// dispose applies the disposition of one entry.
func (a *Allocation) dispose(i int) (dataset.Effect, error) {
	e := a.intent.Entries[i]
	var remove bool
	switch a.outcome {
	case Normal:
		remove = e.Normal == dataset.Delete
	case Abnormal:
		remove = e.Abnormal != dataset.Keep
	default:
		remove = e.Created
	}
	switch {
	case e.restores(a.outcome):
		err := e.wrap("restore", a.restore(i))
		if err != nil && !errors.Is(err, errCopyMissing) {
			err = fmt.Errorf("%w; the copy of its old content is %s/%s in the backing directory", err, dataset.StateDir, a.keptName(i))
		}
		return dataset.Restored, err
	case remove:
		return dataset.Deleted, e.wrap("delete", Remove(a.store, a.intent.Job, string(e.Dataset)))
	case e.Generation && a.outcome != Normal:
		return dataset.SetAside, e.wrap("set aside", a.store.setAside(a.intent.Job, string(e.Dataset)))
	}
	return "", nil
}
