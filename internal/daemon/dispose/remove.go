package dispose

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// enclosing returns the transaction that must make the changes to an entry, or nil.
func (a *Allocation) enclosing(e entry) *txn.Txn {
	if e.Enclosed {
		return a.job.Within
	}
	return nil
}

// remove deletes an entry's dataset and its companions, through t unless that is nil.
func (a *Allocation) remove(e entry, t *txn.Txn) error {
	return store.Remove(a.m.Store, a.remover(e, t), e.name())
}

// remover returns the job as one that keeps what it deletes of an entry, if it should.
func (a *Allocation) remover(e entry, t *txn.Txn) store.Job {
	job := a.job.Job
	job.Unlink = func(name string, plain func() error) error {
		if t == nil {
			return a.m.unlink(a.job.Job, name, a.whyDeleted(e), plain)
		}
		// The transaction deletes what it has created, so that is kept beforehand.
		why := a.whyDeleted(e)
		if why != versions.Failed {
			why = ""
		}
		return a.m.unlink(a.job.Job, name, why, func() error {
			return a.m.Store.Changing(name, func() error { return t.Remove(name) })
		})
	}
	return job
}

func (a *Allocation) whyDeleted(e entry) versions.Reason {
	switch {
	case a.outcome == store.Abnormal && e.Created:
		return versions.Failed
	case a.outcome == store.Abnormal:
		return versions.Disposed
	case e.Created: // it is the job's temporary file, or was never used
		return ""
	}
	return a.m.byRule(e.name())
}

func (m *Manager) byRule(name string) versions.Reason {
	if m.Keeps != nil && m.Keeps(name) {
		return versions.Removed
	}
	return ""
}

// unlink calls plain, which removes a file. It makes that a version first, unless why is empty.
func (m *Manager) unlink(job store.Job, name string, why versions.Reason, plain func() error) error {
	if why == "" || job.Fenced() != nil {
		return plain()
	}
	fd, err := m.Store.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return plain()
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || why == versions.Failed && st.Size == 0 {
		return plain()
	}
	v, err := m.Versions.Link(fd, versions.Note{Name: name, Why: why, UID: job.User.UID, Job: job.Name})
	if err == nil {
		err = m.Versions.Sync(v)
	}
	switch {
	case errors.Is(err, versions.ErrKind):
		return plain()
	case err != nil && why == versions.Disposed: // it may be the only copy of good data
		return fmt.Errorf("it could not be kept as a version, so it was left as it is: %w", err)
	case err != nil:
		m.Log.Warn("a dataset that a job deletes could not be kept as a version", "name", name, "job", job.Name, "error", err)
		return plain()
	}
	err = plain()
	if now, missing := m.Store.Stat(name); err != nil && missing == nil && now.Ino == st.Ino {
		_ = m.Versions.Drop(v) // err is the one to report
	}
	return err
}

func (a *Allocation) setAside(e entry) error {
	t := a.enclosing(e)
	if t == nil {
		return a.m.Store.SetAside(a.job.Job, e.name(), nil)
	}
	return a.m.Store.SetAside(a.job.Job, e.name(), func(from, to string) error { return t.Rename(from, to, unix.RENAME_NOREPLACE) })
}
