package store

import (
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/fault"
)

// A Job is what the store knows of a job that changes datasets.
type Job struct {
	// Name says which job it is, to a person.
	Name  string `json:"name"`
	User  User   `json:"user"`
	Umask uint32 `json:"umask"`
	// Mark lets recovery find the job's processes.
	Mark uint64 `json:"mark,string"`
	// Fence, if set, fails once this system may have lost the job's datasets. The
	// store then leaves them alone.
	Fence func() error `json:"-"`
	// Unlink, if set, removes a dataset. plain does only that, as the user.
	Unlink func(name string, plain func() error) error `json:"-"`
}

// Fenced returns why the datasets must be left to another system, or nil.
func (j Job) Fenced() error {
	if j.Fence == nil {
		return nil
	}
	return j.Fence()
}

// An Outcome is how a job ended.
type Outcome string

// The outcomes of a job.
const (
	Normal   Outcome = "normal"
	Abnormal Outcome = "abnormal"
	// Unstarted means that the command never ran. What was created for it is
	// removed, and no disposition applies.
	Unstarted Outcome = "unstarted"
)

// Examine returns what a DD's dataset is, or nil if it does not exist. It fails if the
// user could not carry the DD through.
func (s *Store) Examine(u User, dd dataset.DD) (found *unix.Stat_t, err error) {
	err = u.Do(func() error {
		st, err := s.Stat(dd.Dataset)
		if err == unix.ENOENT {
			return s.examineMissing(dd)
		} else if err != nil {
			return err
		}
		found = &st
		return s.examine(u, dd, st)
	})
	if _, bare := err.(unix.Errno); bare {
		err = fmt.Errorf("%q: %w", dd.Dataset, err)
	}
	return found, err
}

func (s *Store) examineMissing(dd dataset.DD) error {
	name := dd.Dataset
	if dd.Status == dataset.SHR || dd.Status == dataset.OLD {
		return fault.New(unix.ENOENT, fmt.Sprintf("%q does not exist, and status %s needs it; new or mod would create it", name, dd.Status))
	}
	err := s.access(path.Dir(name), unix.W_OK|unix.X_OK)
	if err == unix.ENOENT {
		return fault.New(unix.ENOENT, fmt.Sprintf("the directory %q does not exist; make it first", path.Dir(name)))
	}
	return err
}

func (s *Store) examine(u User, dd dataset.DD, st unix.Stat_t) error {
	name, kind := dd.Dataset, st.Mode&unix.S_IFMT
	deletes := dd.Normal == dataset.Delete || dd.Abnormal == dataset.Delete
	switch {
	case dd.Status == dataset.New:
		return fault.New(unix.EEXIST, fmt.Sprintf("%q already exists, and status new would create it; remove it, or use old or mod", name))
	case kind == unix.S_IFDIR && (dd.Status == dataset.Mod || deletes):
		return fault.New(unix.EINVAL, fmt.Sprintf("%q is not a regular file, so it can only be shr or old, and kept or restored", name))
	case kind != unix.S_IFDIR && kind != unix.S_IFREG && (dd.Status == dataset.Mod || dd.Disposes()):
		return fault.New(unix.EINVAL, fmt.Sprintf("%q is not a regular file, so it can only be shr or old, and kept", name))
	case deletes:
		if err := s.mayUnlink(u, name, st); err != nil {
			return fmt.Errorf("%q could not be deleted: %w", name, err)
		}
	}
	if dd.Abnormal == dataset.Restore {
		return s.access(name, unix.R_OK|unix.W_OK)
	}
	return nil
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

// Create makes an empty dataset as the job's user. A generation takes its group's
// record format. Run it through Changing.
func (s *Store) Create(job Job, name string, generation bool) error {
	if err := job.Fenced(); err != nil {
		return err
	}
	return job.User.Do(func() error {
		dir, base, err := s.openParent(name)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		fd, err := openBeneath(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, ApplyUmask(dir, 0o666, job.Umask))
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if !generation {
			return nil
		}
		err = copyXattrs(dir, fd, isRecordAttr)
		if err != nil {
			_ = unix.Unlinkat(dir, base, 0) // err is the one to report
		}
		return err
	})
}

// Flush makes a dataset durable, with its companions or, if it is a directory, with
// all that is beneath it. It is no error if the dataset is gone.
func Flush(s *Store, u User, name string) error {
	for _, name := range append(s.Companions(u, name), name) {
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
