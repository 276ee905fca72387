package fs

import (
	"os"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/atomicjob"
)

// A rollback can put a file back only if it knows all that became of it. So a kept name
// that a job gives to an older file joins the transaction. An exempt name cannot, since
// nothing keeps others from it. That call fails with EXDEV, on which mv copies the file,
// and then removes it within the transaction.

// covers reports whether a job or one around it takes the changes of a name.
func (f *fileSystem) covers(member *atomicjob.Job, name string) bool {
	return member.For(name) != nil && !f.exempt(name)
}

// checkMove comes before a job's rename.
func (f *fileSystem) checkMove(member *atomicjob.Job, a alteration) error {
	member.RelyOn(f.Locks.Rules())
	exchange := a.flags&unix.RENAME_EXCHANGE != 0
	if f.escapes(member, a.of, a.to.name) || exchange && f.escapes(member, a.to, a.of.name) {
		return unix.EXDEV
	}
	if a.of.is(unix.S_IFDIR) {
		member.Follow(a.of.name, a.to.name)
	}
	if exchange && a.to.is(unix.S_IFDIR) {
		member.Follow(a.to.name, a.of.name)
	}
	return nil
}

// escapes reports whether a rename would take an older file from a transaction to an exempt
// name. A directory counts only by its files: cargo renames an empty one into place, and cannot copy.
func (f *fileSystem) escapes(member *atomicjob.Job, from *target, to string) bool {
	switch {
	case !from.exists || f.exempt(from.name):
		return false
	case !from.is(unix.S_IFDIR):
		return f.exempt(to) && f.covers(member, from.name)
	}
	return (f.exempt(to) || atomicjob.GoesByPath(f.Locks.Rules())) && f.escapesBeneath(member, from.name, to)
}

// escapesBeneath is escapes for what is in a directory. One that cannot be read may have anything.
func (f *fileSystem) escapesBeneath(member *atomicjob.Job, from, to string) bool {
	f.kernel.Yield() // the tree may be large
	fd, err := f.Store.OpenAt(from, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return true
	}
	dir := os.NewFile(uintptr(fd), from)
	entries, err := dir.ReadDir(-1)
	_ = dir.Close()
	for _, entry := range entries {
		from, to := path.Join(from, entry.Name()), path.Join(to, entry.Name())
		switch {
		case f.exempt(from):
		case entry.IsDir():
			if f.escapesBeneath(member, from, to) {
				return true
			}
		case f.exempt(to) && f.covers(member, from):
			if st, err := f.Store.Stat(from); err != nil || !member.For(from).Log().Disown(&st) {
				return true
			}
		}
	}
	return err != nil
}

// checkLink comes before a job gives a file another name, through which it can be changed.
func (f *fileSystem) checkLink(member *atomicjob.Job, source *target, name string) error {
	if !source.exists || !f.covers(member, source.name) {
		return nil
	}
	member.RelyOn(f.Locks.Rules())
	ofSource := member.For(source.name)
	switch {
	case !f.covers(member, name) && ofSource.Log().Disown(&source.st):
	case f.exempt(name):
		return unix.EXDEV
	case member.For(name).For(source.name) != ofSource:
		ofSource.Include(name)
	}
	return nil
}
