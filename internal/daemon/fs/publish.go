package fs

import (
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/vfile"
)

// Publish atomically gives the name of a dataset to the file that the user has
// open with O_TMPFILE under an inode number. The caller holds the dataset.
func (s *Server) Publish(u store.User, p ctl.Publish, check func() error) error {
	t, name := s.files.temps.get(p.Inode), string(p.Name)
	if t == nil || t.uid != u.UID {
		return fmt.Errorf("no such temporary file is open: %w", unix.EBADF)
	}
	// The kernel must be told with no lock held that a handler could want.
	expire := func() {}
	defer func() { expire() }()
	return t.use(func(file *store.Temp) error {
		if st, err := s.files.Store.Stat(name); err == nil && file.Is(&st) { // the last daemon has named it
			expire, _ = s.files.change(name, true, func() error { return nil })
			return store.Flush(s.files.Store, u, path.Dir(name))
		}
		return file.Publish(u, name, p.InPlace, func(step func() error) (err error) {
			expire, err = s.files.change(name, true, func() error {
				if err := check(); err != nil {
					return err
				}
				return s.files.publishInJob(name, file.FD, func() error { return s.files.publishing(u, p, file, check, step) })
			})
			return err
		})
	})
}

// publishing gives a name to a complete file. plain does that in one step, which needs
// no journal unless the old content is to be kept.
func (f *fileSystem) publishing(u store.User, p ctl.Publish, file *store.Temp, fence, plain func() error) error {
	name := string(p.Name)
	keep := p.Keep || f.Locks.Rules().Match(rules.Versions, name)
	if _, err := f.Store.Stat(name); err != nil || f.Journal == nil || !keep {
		return plain()
	}
	t, err := f.Journal.Begin(txn.Options{Kind: txn.Write, User: u, Program: "dsfs", Keep: true, Final: true, Fence: fence})
	if err == nil {
		err = t.Replace(name, file.FD)
		// If these fail, the old content stays in the journal, and recovery makes it a version.
		_, _ = t.Commit()
		_ = t.End()
		t.Abandon()
	}
	if store.Full(err) && f.notKept(name, err) == nil {
		return plain()
	}
	return err
}

// Change runs a step that creates, replaces, rewrites or removes a dataset in
// the backing directory, and makes the mount show the result. The caller holds
// the dataset. Every use of that name waits for the step, so it should be quick.
func (s *Server) Change(name string, step func() error) error {
	expire, err := s.files.change(name, false, step)
	expire()
	return err
}

// change returns a function that tells the kernel. Watchers hear of a new file only
// if it is complete, which a dataset that a job is about to write is not.
func (f *fileSystem) change(name string, complete bool, step func() error) (expire func(), err error) {
	defer f.names.Lock(namelock.Change, func() []string { return []string{name} }).Unlock()
	t := &target{place: place{base: path.Base(name)}, name: name}
	if dir, err := f.Store.Stat(path.Dir(name)); err == nil {
		t.dir = f.nodes.find(&dir)
	}
	var old *node
	t.st, err = f.Store.Stat(name)
	t.exists = err == nil
	if t.exists {
		old = f.nodes.find(&t.st)
	}
	if old != nil {
		if err := old.yieldToJob(); err != nil {
			return func() {}, err
		}
	}
	var gone bool
	_ = f.removing(vfile.Caller{}, t, func() error {
		err = step()
		after, missing := f.Store.Stat(name)
		gone = missing != nil
		if !gone && idOf(&after) == idOf(&t.st) {
			return unix.EEXIST // the step has left the file in its place
		}
		return nil
	})
	at, news := t.place, err == nil && (t.exists || complete)
	return func() {
		if at.dir != nil {
			f.kernel.ExpireAttributes(at.dir.id)
		}
		if old != nil {
			f.kernel.ExpireContent(old.id)
		}
		if old != nil && at.dir != nil {
			f.kernel.ExpireEntry(at.dir.id, at.base)
		}
		// No one can be watching a directory that the kernel does not know. To announce each
		// file that a rollback takes out of a new directory would triple its time.
		if news && at.dir != nil && (!gone || !f.inNewDirectory(name)) {
			f.announcer.announce(name, gone)
		}
	}, err
}

// File returns what a job must claim to hold a dataset.
func (s *Server) File(name string) locks.File {
	file := locks.File{Name: name}
	if st, err := s.files.Store.Stat(name); err == nil && links(&st) > 1 {
		file.Inode = s.files.nodes.inode(idOf(&st))
	}
	return file
}
