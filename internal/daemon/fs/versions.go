package fs

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
)

// This file is the versions rule, for the changes that no whole write and no job's
// transaction takes. Those keep their own versions when they commit. Here there is no
// verdict to wait for, so old content becomes a version just before it would be lost.

// keepsVersions reports whether the versions rule covers a place.
func (f *fileSystem) keepsVersions(at place) bool {
	set := f.Locks.Rules()
	return set.Has(rules.Versions) && f.Versions != nil && at.dir != nil && set.Match(rules.Versions, f.nodes.name(at))
}

// noteOf says who makes a change.
func (f *fileSystem) noteOf(c vfile.Caller) versions.Note {
	by := f.Locks.Describe(c).Actor()
	return versions.Note{UID: c.UID, Program: by.Program, Job: f.Activity.JobOf(by.Process)}
}

// worthKeeping reports whether what is at a target becomes a version if it loses its name.
func (f *fileSystem) worthKeeping(t *target) bool {
	if !t.is(unix.S_IFREG) && !t.is(unix.S_IFLNK) || !f.keepsVersions(t.place) {
		return false
	}
	// A program that removes its new file at once means it to be nameless scratch space.
	n := f.nodes.find(&t.st)
	return t.st.Size > 0 || n == nil || !n.isOpen()
}

// unlinking moves a target, whose directory dir has open, into the store of versions. If
// it is not to be kept, it calls unlink.
func (f *fileSystem) unlinking(by vfile.Caller, dir int, t *target, unlink func() error) error {
	if !f.worthKeeping(t) {
		return unlink()
	}
	f.kernel.Yield() // it may copy the file
	note := f.noteOf(by)
	note.Name, note.Why = t.name, versions.Removed
	kept, err := f.Versions.Move(dir, t.base, note)
	if err == nil {
		f.noteRemoval(by, t, kept)
	}
	if err == nil || err == unix.ENOENT {
		return err
	}
	if err := f.notKept(t.name, err); err != nil {
		return err
	}
	return unlink()
}

// replacing runs a rename, and keeps the file that it replaces. The name is never missing.
func (f *fileSystem) replacing(by vfile.Caller, from, to *target, flags uint, rename func() error) error {
	if flags != 0 || idOf(&from.st) == idOf(&to.st) || !f.worthKeeping(to) {
		return rename()
	}
	f.kernel.Yield() // it may copy the file
	note := f.noteOf(by)
	note.Name, note.Why = to.name, versions.Replaced
	kept, err := f.linkVersion(note)
	if err != nil {
		if err := f.notKept(to.name, err); err != nil {
			return err
		}
		return rename()
	}
	if err := rename(); err != nil {
		_ = f.Versions.Drop(kept) // or else thinning will
		return err
	}
	f.Versions.Adopt(kept)
	return nil
}

func (f *fileSystem) linkVersion(note versions.Note) (versions.Version, error) {
	fd, err := f.Store.OpenAt(note.Name, unix.O_PATH, 0)
	if err != nil {
		return versions.Version{}, err
	}
	defer unix.Close(fd) // before the file loses its name, for which NFS would leave a .nfs file
	return f.Versions.Link(fd, note)
}

// notKept decides whether a change may go on though its old content could not be kept.
// It may for lack of room, or a full disk could not even be emptied.
func (f *fileSystem) notKept(name string, cause error) error {
	if store.Full(cause) {
		f.Log.Warn("there is no room for a version, so a file is changed without one", "dataset", name)
		return nil
	}
	if cause == unix.EPERM || cause == unix.EROFS { // the file is immutable, or the like
		return cause
	}
	// This wraps no errno, so it is logged and becomes EIO.
	return fmt.Errorf("%s was not changed, because its old content cannot be kept as a version: %v", ctl.Quote(name), cause)
}

// A keeper makes one version of a file, for all the opens that write it together.
type keeper struct {
	by versions.Note
	// size is where the old content ends. A write from there on is an append.
	size int64
	// updates is false for an exempt file, which is kept only if it is emptied. It may be
	// a database, which would be copied whole in the middle of its own updates.
	updates bool
	// mu is held while the version is made. It comes after the lock on the node's names.
	mu sync.Mutex
	// done is set once the version has been made, or given up.
	done atomic.Bool
}

// newKeeper returns the keeper that an open needs, or nil. st describes its file.
func (f *fileSystem) newKeeper(op *operation, h *handle, st *unix.Stat_t) *keeper {
	if !writes(h.flags) || st.Size == 0 || h.write != nil || h.job != nil || h.mod != nil || !f.keepsVersions(op.at) {
		return nil
	}
	return &keeper{by: f.noteOf(op.caller), size: st.Size, updates: !f.Locks.Exempt(f.nodes.name(op.at))}
}

// shareKeeper gives a new handle the keeper of the file's other writers. The caller has o.mu.
func (o *opens) shareKeeper(h *handle) {
	i := slices.IndexFunc(o.handles, func(other *handle) bool { return other.keeper != nil })
	if i >= 0 && h.keeper != nil {
		h.keeper = o.handles[i].keeper
	}
}

// watchesWrites reports whether the daemon must see an open's writes, to keep what they
// replace. For a job it must also see a full disk.
func (h *handle) watchesWrites() bool {
	onlyAppends := h.flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_WRONLY|unix.O_APPEND
	return h.job != nil || h.keeper != nil && (h.flags&unix.O_TRUNC != 0 || h.keeper.updates && !onlyAppends)
}

// keepBefore makes the version, if a change from an offset on would be the first to need it.
func (f *fileSystem) keepBefore(h *handle, offset int64) error {
	if k := h.keeper; k == nil || !k.updates || offset >= k.size {
		return nil
	}
	return f.keepOnce(h, namelock.Use, versions.Updated, func(t *txn.Txn, name string) error { return t.Write(name, h.fd, 0) })
}

// keepBeforeEmptying makes the version by moving the file aside, if it can.
func (f *fileSystem) keepBeforeEmptying(h *handle) error {
	if h.keeper == nil {
		return nil
	}
	return f.keepOnce(h, namelock.Change, versions.Rewritten, func(t *txn.Txn, name string) error {
		swapped, err := f.swapFile(h, func() (int, error) { return t.Empty(name, h.fd, backingFlags(h.flags)) })
		if swapped || err != nil {
			return err
		}
		return t.Write(name, h.fd, 0)
	})
}

// keepOnce has save put the old content in a transaction, and commits that at once.
func (f *fileSystem) keepOnce(h *handle, access namelock.Access, why versions.Reason, save func(t *txn.Txn, name string) error) error {
	k := h.keeper
	if k.done.Load() {
		return nil
	}
	f.kernel.Yield()
	defer f.lockNode(access, h.node).Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	at := f.nodes.presentPlace(h.node, place{})
	if k.done.Load() || at.dir == nil { // a file that has been removed is a version already
		return nil
	}
	if h.mark.IsIncomplete() { // the open has taken the mark from the file
		why = versions.Failed
	}
	name := f.nodes.name(at)
	options := txn.Options{Kind: txn.Write, Program: k.by.Program, Job: k.by.Job, Keep: true, Why: why, Final: true, Fence: h.hold.check}
	options.User.UID = k.by.UID
	t, err := f.Journal.Begin(options)
	if err == nil {
		err = save(t, name)
		// If these fail, the content stays in the journal, and recovery makes it a version.
		_, _ = t.Commit()
		if t.End() != nil {
			t.Abandon()
		}
	}
	if err != nil {
		err = f.notKept(name, err)
	}
	k.done.Store(err == nil)
	f.save(h)
	return err
}

// swapFile has a handle go on with the file that replace puts in the place of its own. It
// does nothing if another open could go on using the old file, or if replace returns -1.
// The caller has the node's names locked for a change.
func (f *fileSystem) swapFile(h *handle, replace func() (fresh int, err error)) (swapped bool, err error) {
	n := h.node
	n.mu.Lock()
	alone := len(n.handles) == 1 && n.guard.fd == h.fd && n.backing == 0 && n.replacement.Load() == nil
	n.mu.Unlock()
	if !alone {
		return false, nil
	}
	// The node goes on showing the old file's number, which must not be reused meanwhile.
	original, err := unix.Open(store.FDPath(h.fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	f.noteSwap(h, original)
	defer f.noteSwap(h, 0)
	fresh, err := replace()
	var st unix.Stat_t
	if fresh >= 0 {
		defer unix.Close(fresh)
		err = cmp.Or(unix.Fstat(fresh, &st), unix.Dup3(fresh, h.fd, unix.O_CLOEXEC))
	}
	if fresh < 0 || err != nil {
		f.noteSwap(h, 0)
		_ = unix.Close(original)
		return false, err
	}
	f.nodes.replace(n, idOf(&st))
	n.mu.Lock()
	defer n.mu.Unlock()
	n.original, n.lock = original, 0
	return true, nil
}

// withRoom runs a step within a user's limits on space, and repeats it for as long as versions
// can give it the room that it lacks.
func (f *fileSystem) withRoom(uid uint32, step func() error) error {
	for {
		err := store.SpendKeepingMode(uid, step)
		if !f.madeRoom(err, uid, 0) {
			return err
		}
	}
}

// madeRoom reports whether a call that has failed should be repeated. need is the bytes that
// it still needs, or 0 if that is not known.
func (f *fileSystem) madeRoom(cause error, uid uint32, need int64) bool {
	if cause == nil || f.Versions == nil || !store.Full(cause) {
		return false
	}
	f.kernel.Yield()
	made := f.Versions.MakeRoom(cause, uid, need)
	for _, n := range f.nodes.withReplacements() {
		made = n.freeOriginal() || made
	}
	return made
}

// freeOriginal empties a node's first file if that has given way as a version. The daemon
// keeps it open only for its number, which would also keep its blocks.
func (n *node) freeOriginal() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	var st unix.Stat_t
	if n.original == 0 || unix.Fstat(n.original, &st) != nil || st.Nlink > 0 || st.Size == 0 {
		return false
	}
	fd, err := unix.Open(store.FDPath(n.original), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return !refusesLease(fd, unix.F_WRLCK) && unix.Ftruncate(fd, 0) == nil // someone may be reading the version
}

// roomIsTight reports whether the daemon must see writes, to make room for them.
func (f *fileSystem) roomIsTight() bool { return f.Versions != nil && f.Versions.Tight() }

// SettleNames returns once the closes of these datasets have taken effect.
func (s *Server) SettleNames(names []string) {
	s.Settle()
	s.AwaitWrites(names)
}

// InUse reports whether a program has a dataset open for writing.
func (s *Server) InUse(name string) bool {
	st, err := s.files.Store.Stat(name)
	n := s.files.nodes.find(&st)
	if err != nil || n == nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.handles, func(h *handle) bool { return writes(h.flags) })
}
