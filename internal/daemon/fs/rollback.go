package fs

import (
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/txn"
)

// Undoing is the txn.Around that makes the mount show each step of a job's rollback.
// A program whose working directory the job has renamed or touched stays in it.
func (s *Server) Undoing(r txn.Record, step func() error) error {
	switch r.Op {
	case txn.Listed, txn.Attributed:
		defer s.Unsettle(r.Name)
		return step()
	case txn.Renamed:
		return s.files.renameBack(r, step)
	default:
		return s.Change(r.Name, step)
	}
}

// renameBack runs a step that gives a file its old name, or removes it.
func (f *fileSystem) renameBack(r txn.Record, step func() error) error {
	lock := f.names.Lock(namelock.Change, func() []string { return []string{r.Name, r.To} })
	from, to := f.locate(r.To), f.locate(r.Name)
	err := step()
	arrived := f.locate(r.Name)
	switch {
	case !from.exists || err != nil:
	case arrived.exists && idOf(&arrived.st) == idOf(&from.st):
		if to.dir != nil {
			f.nodes.moved(from.place, to.place, &from.st)
		}
		f.Locks.Renamed(from.name, to.name, false)
	default:
		if n := f.nodes.find(&from.st); n != nil && !f.locate(r.To).exists {
			f.nodes.removed(n, from.place, links(&from.st))
		}
	}
	lock.Unlock()
	for _, t := range []*target{from, to} {
		if t.dir != nil {
			f.kernel.ExpireAttributes(t.dir.id)
			f.kernel.ExpireEntry(t.dir.id, t.base)
		}
	}
	if to.dir != nil && arrived.is(unix.S_IFREG) {
		f.announcer.announce(to.name, false)
	}
	return err
}

// locate finds what is at a name. The target has no directory if the kernel does not know that.
func (f *fileSystem) locate(name string) *target {
	t := &target{place: place{base: path.Base(name)}, name: name}
	if dir, err := f.Store.Stat(path.Dir(name)); err == nil {
		t.dir = f.nodes.find(&dir)
	}
	st, err := f.Store.Stat(name)
	t.st, t.exists = st, err == nil
	return t
}
