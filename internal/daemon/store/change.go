package store

import (
	"golang.org/x/sys/unix"
)

// OnChange has allocations, recovery and roll-off run each step that changes a
// dataset through commit, so that the caller can update what it has cached. No
// step waits for the disk.
func (s *Store) OnChange(commit func(name string, step func() error) error) {
	s.onChange.Store(&commit)
}

// Changing runs a step that changes a dataset through the function that OnChange was given.
func (s *Store) Changing(name string, step func() error) error { return s.commit(name, step) }

func (s *Store) commit(name string, step func() error) error {
	if commit := s.onChange.Load(); commit != nil {
		return (*commit)(name, step)
	}
	return step()
}

// change runs a step as the job's user, through commit. That can wait, so the
// fence is checked inside it.
func (s *Store) change(job Job, name string, step func() error) error {
	// Freeing a large file takes a while, so put that off until after the step.
	if old, err := s.OpenAt(name, unix.O_PATH, 0); err == nil {
		defer unix.Close(old)
	}
	return s.commit(name, func() error {
		if err := job.fenced(); err != nil {
			return err
		}
		return job.User.Do(step)
	})
}

// inParent runs f in the directory that holds name, if the user can reach it, and
// then makes that durable. It is no error if name is gone.
func (s *Store) inParent(u User, name string, f func(dir int, base string) error) error {
	var dir int
	var base string
	err := u.Do(func() (err error) {
		dir, base, err = s.openParent(name)
		return err
	})
	if err == unix.ENOENT || err == unix.ENOTDIR {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(dir)
	// Flush even if the name is gone: a daemon may have removed it and then died.
	if err := f(dir, base); err != nil && err != unix.ENOENT {
		return err
	}
	return syncParent(dir, s.state.anyFile())
}

// Remove durably deletes a dataset that the job holds, and its alternate keys.
// Those go first, because only the dataset shows which they are.
func Remove(s *Store, job Job, name string) error {
	if err := s.removeKeys(job, name, func() []string { return nil }); err != nil {
		return err
	}
	return s.unlink(job, name)
}

func (s *Store) unlink(job Job, name string) error {
	return s.inParent(job.User, name, func(dir int, base string) error {
		return s.change(job, name, func() error { return unix.Unlinkat(dir, base, 0) })
	})
}
