package store

import (
	"golang.org/x/sys/unix"
)

// OnChange has jobs, recovery and roll-off run each step that changes a dataset
// through commit, so that the caller can update what it has cached.
func (s *Store) OnChange(commit func(name string, step func() error) error) {
	s.onChange.Store(&commit)
}

// Changing runs a step that changes a dataset through the function that OnChange was given.
func (s *Store) Changing(name string, step func() error) error {
	if commit := s.onChange.Load(); commit != nil {
		return (*commit)(name, step)
	}
	return step()
}

// change runs a step as the job's user, through Changing. That can wait, so the
// fence is checked inside it.
func (s *Store) change(job Job, name string, step func() error) error {
	return s.Changing(name, func() error {
		if err := job.Fenced(); err != nil {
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

// OnUnlink sets what removes the datasets of a job that has no Unlink of its own.
// Call it before any job runs.
func (s *Store) OnUnlink(unlink func(job Job, name string, plain func() error) error) {
	s.onUnlink = unlink
}

// Remove durably deletes a dataset that the job holds, and its companions. Those go
// first, because only the dataset shows which they are.
func Remove(s *Store, job Job, name string) error {
	for _, file := range append(s.Companions(job.User, name), name) {
		if err := s.Unlink(job, file); err != nil {
			return err
		}
	}
	return nil
}

// Unlink is Remove for one file.
func (s *Store) Unlink(job Job, name string) error {
	return s.inParent(job.User, name, func(dir int, base string) error {
		// Freeing a large file takes a while, so put that off until after the step.
		if old, err := openBeneath(dir, base, unix.O_PATH, 0); err == nil {
			defer unix.Close(old)
		}
		plain := func() error { return s.change(job, name, func() error { return unix.Unlinkat(dir, base, 0) }) }
		switch {
		case job.Unlink != nil:
			return job.Unlink(name, plain)
		case s.onUnlink != nil:
			return s.onUnlink(job, name, plain)
		}
		return plain()
	})
}
