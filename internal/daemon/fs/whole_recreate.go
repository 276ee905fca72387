package fs

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// tar -x and install remove a file and create it again, which is one write. But a removal
// is final when it returns, since most are followed by nothing. So it is the create that
// joins the two: it takes the old file back from the versions, and removes it once more
// within its own transaction.

const (
	// recreateWithin is how soon after a removal a create is part of the same write.
	recreateWithin = 10 * time.Second
	// maxRemovals bounds what is remembered of rm -r.
	maxRemovals = 4096
)

// removals remembers who has lately removed which whole file.
type removals struct {
	mu     sync.Mutex
	byName map[string]*removal
}

type removal struct {
	by     proc.ID
	at     time.Time
	kept   versions.Version
	record handover.Record
}

// noteRemoval remembers that a caller has removed the file at a place, which is now a version.
func (f *fileSystem) noteRemoval(by vfile.Caller, t *target, kept versions.Version) {
	if !t.is(unix.S_IFREG) || !f.isWhole(t.place) {
		return
	}
	r, all := &removal{by: f.Locks.Describe(by).Process(), at: time.Now(), kept: kept}, &f.removals
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil || len(all.byName) >= maxRemovals {
		for _, old := range all.byName {
			f.forgetRemoval(old)
		}
		all.byName = map[string]*removal{}
	}
	f.forgetRemoval(all.byName[t.name])
	f.saveRemoval(r, 0, fileID{})
	all.byName[t.name] = r
}

// takeRemoval forgets the removal of a name, and returns it if a process has just made it.
func (f *fileSystem) takeRemoval(name string, by proc.ID) *removal {
	all := &f.removals
	all.mu.Lock()
	defer all.mu.Unlock()
	r := all.byName[name]
	delete(all.byName, name)
	if r != nil && by.PID != 0 && r.by == by && time.Since(r.at) < recreateWithin {
		return r
	}
	f.forgetRemoval(r)
	return nil
}

// beginByCreating starts the journal of a write with the call that makes its file.
func (f *fileSystem) beginByCreating(c call, w *wholeWrite, create func() (int, error)) (_ *whole.Write, err error) {
	name := f.nodes.name(w.at)
	w.removal = f.takeRemoval(name, w.opener.Process())
	defer func() {
		if err != nil {
			f.forgetRemoval(w.removal)
		}
	}()
	// If the old file cannot be taken back, it stays a version.
	if w.removal == nil || f.takeBack(c, w.removal, w.at) != nil {
		w.hidden.Store(true)
		return f.Writes.Create(name, w.by, w.fence, create)
	}
	journal, err := f.Writes.Remove(name, w.by, w.fence)
	if err != nil {
		return nil, err
	}
	if err := journal.Create(create); err != nil {
		_, failed := journal.Undo(false)
		journal.Abandon()
		return nil, cmp.Or(failed, err)
	}
	return journal, nil
}

// takeBack gives a version its place again. No one sees it there, since the kernel has
// the directory locked for a create, and the caller holds the name.
func (f *fileSystem) takeBack(c call, r *removal, at place) error {
	kept := r.kept
	file, err := f.Versions.OpenContent(kept, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	fd := int(file.Fd())
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	f.saveRemoval(r, c.unique, idOf(&st))
	err = f.inDirectory(at, func(dir int) error {
		return unix.Linkat(unix.AT_FDCWD, store.FDPath(fd), dir, at.base, unix.AT_SYMLINK_FOLLOW)
	})
	if err != nil {
		return err
	}
	if f.Locks.Rules().Match(rules.Upload, kept.Name) && st.Size > 0 && mark.Of(fd, &st) == nil {
		_ = mark.Set(fd, &mark.Mark{Kind: mark.Restored, Content: mark.ContentOf(&st)}) // as in beforeUpload, where it can be stored
	}
	_ = f.Versions.Drop(kept) // or else the commit keeps it twice
	return nil
}
