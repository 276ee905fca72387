package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
)

// A Job is what the store knows of a job that allocates datasets.
type Job struct {
	// Name says which job it is, to a person.
	Name  string `json:"name"`
	User  User   `json:"user"`
	Umask uint32 `json:"umask"`
	// Mark lets recovery find the job's processes. The store only records it.
	Mark uint64 `json:"mark,string"`
	// Fence, if set, fails once this system may have lost the job's datasets. The
	// store then leaves them alone, and the job stays in the journal for Recover.
	Fence func() error `json:"-"`
}

// fenced returns why the datasets must be left to another system, or nil.
func (j Job) fenced() error {
	if j.Fence == nil {
		return nil
	}
	return j.Fence()
}

// Allocate readies a job's datasets: it checks them all, saves those that may
// be restored, journals what the job's end must do, and creates the new ones.
// The caller holds the datasets from now until End has returned.
// If Allocate fails it leaves nothing behind, unless the error wraps
// ErrUnfinished. It then also returns the Allocation, to be ended as Unstarted.
// The note is kept in the journal for OnRecovered.
func Allocate(ctx context.Context, s *Store, job Job, dds []dataset.DD, note json.RawMessage) (*Allocation, error) {
	a := &Allocation{intent: intent{Job: job, Note: note}, store: s, system: s.state.system}
	for _, dd := range dds {
		if err := dd.Check(); err != nil {
			return nil, err
		}
		if err := a.plan(dd); err != nil {
			return nil, dd.Wrap(err)
		}
		if dd.Exclusive() && dd.Normal == dataset.Keep {
			a.outputs = append(a.outputs, entry{DD: dd.Name, Dataset: escaped(dd.Dataset)})
		}
	}
	if err := a.planKeys(); err != nil {
		return nil, err
	}
	a.intent.Entries = slices.DeleteFunc(a.intent.Entries, func(e entry) bool { return !e.Created && !e.disposes() })
	if len(a.intent.Entries) == 0 {
		return a, nil
	}
	if err := a.begin(ctx); err != nil {
		a.intent.Entries = nil
		return a.refuse(err, a.forget())
	}
	for i, e := range a.intent.Entries {
		if !e.Created {
			continue
		}
		if err := s.create(job, e); err != nil {
			// The job did not create this dataset or the later ones, so it must not remove them.
			a.intent.Entries = a.intent.Entries[:i]
			return a.refuse(e.wrap("create", err), a.End(Unstarted))
		}
	}
	return a, nil
}

// refuse returns what Allocate does when it has failed, and has tried to undo its work.
func (a *Allocation) refuse(cause, undoing error) (*Allocation, error) {
	if errors.Is(undoing, ErrUnfinished) {
		return a, errors.Join(cause, undoing)
	}
	return nil, errors.Join(cause, undoing)
}

// plan checks a DD, and adds it to the intent.
func (a *Allocation) plan(dd dataset.DD) error {
	if err := dataset.CheckName(dd.Dataset); err != nil {
		return err
	}
	e := entry{DD: dd.Name, Dataset: escaped(dd.Dataset), Normal: dd.Normal, Abnormal: dd.Abnormal}
	err := a.intent.Job.User.Do(func() error {
		exists, err := a.store.examine(a.intent.Job.User, dd)
		e.Created, e.Generation = !exists, !exists && a.store.inGroup(dd.Dataset)
		return err
	})
	if _, bare := err.(unix.Errno); bare {
		return fmt.Errorf("%q: %w", dd.Dataset, err)
	} else if err != nil {
		return err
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

// examine reports whether a DD's dataset exists, and why the DD could not be
// carried through. It runs as the user.
func (s *Store) examine(u User, dd dataset.DD) (exists bool, err error) {
	name := dd.Dataset
	st, err := s.Stat(name)
	switch {
	case err == unix.ENOENT && (dd.Status == dataset.SHR || dd.Status == dataset.OLD):
		return false, fault.New(unix.ENOENT, fmt.Sprintf("%q does not exist, and status %s needs it; new or mod would create it", name, dd.Status))
	case err == unix.ENOENT:
		err = s.access(path.Dir(name), unix.W_OK|unix.X_OK)
		if err == unix.ENOENT {
			err = fault.New(unix.ENOENT, fmt.Sprintf("the directory %q does not exist; make it first", path.Dir(name)))
		}
		return false, err
	case err != nil:
		return false, err
	case dd.Status == dataset.New:
		return true, fault.New(unix.EEXIST, fmt.Sprintf("%q already exists, and status new would create it; remove it, or use old or mod", name))
	case st.Mode&unix.S_IFMT != unix.S_IFREG && (dd.Status == dataset.Mod || dd.Disposes()):
		return true, fault.New(unix.EINVAL, fmt.Sprintf("%q is not a regular file, so it can only be shr or old, and kept", name))
	case dd.Normal == dataset.Delete || dd.Abnormal == dataset.Delete:
		if err := s.mayUnlink(u, name, st); err != nil {
			return true, fmt.Errorf("%q could not be deleted: %w", name, err)
		}
	}
	if dd.Abnormal == dataset.Restore {
		return true, s.access(name, unix.R_OK|unix.W_OK)
	}
	return true, nil
}

func (s *Store) mayUnlink(u User, name string, file unix.Stat_t) error {
	parent, err := s.Stat(path.Dir(name))
	if err != nil {
		return err
	}
	if u.barredBySticky(parent, file) {
		return unix.EPERM
	}
	return s.access(path.Dir(name), unix.W_OK|unix.X_OK)
}

// create makes an empty dataset. A generation takes its group's record format.
func (s *Store) create(job Job, e entry) error {
	return s.change(job, string(e.Dataset), func() error {
		dir, base, err := s.openParent(string(e.Dataset))
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		fd, err := openBeneath(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, ApplyUmask(dir, 0o666, job.Umask))
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if !e.Generation {
			return nil
		}
		err = copyXattrs(dir, fd, isRecordAttr)
		if err != nil {
			_ = unix.Unlinkat(dir, base, 0) // err is the one to report
		}
		return err
	})
}
