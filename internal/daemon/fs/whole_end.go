package fs

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/whole"
)

// undoRetry is the pause between attempts to undo a write on failing storage.
const undoRetry = time.Second

// leaveWrite takes a closed handle out of its write. The last one commits or
// undoes the write, before its hold is released.
func (f *fileSystem) leaveWrite(h *handle) {
	w := h.write
	if w == nil {
		return
	}
	h.node.mu.Lock()
	w.writers--
	last := w.writers == 0 && !w.closing.Swap(true)
	h.node.mu.Unlock()
	if last {
		hold := h.hold.get()
		if hold != nil {
			hold.Closing()
		}
		w.awaitVerdict()
		f.endWrite(w, hold)
	}
}

// endWrite commits or undoes a write. Its caller has set closing.
func (f *fileSystem) endWrite(w *wholeWrite, hold *locks.Hold) {
	defer close(w.ended)
	defer f.writes.remove(w)
	defer f.descriptors.add(w.by.UID, -writeDescriptors)
	w.mu.Lock()
	w.over = true
	if w.journal != nil && w.verdict.Failure() == "" {
		w.journal.Unhurried()
		_ = w.commit() // the verdict has the error
	}
	reason, failed := w.verdict.Failure(), w.journal != nil
	w.mu.Unlock()
	if !failed {
		if w.node.replacement.Load() == nil {
			w.node.write.CompareAndSwap(w, nil)
		}
		return
	}
	// The hold stays until the old content is back. If it is lost, or the daemon
	// stops, the next to recover this system's journal does the rest.
	for logged := false; w.fence() == nil; logged = true {
		err := f.undo(w, hold, reason)
		if err == nil {
			return
		} else if !logged {
			f.Log.Error("a write could not be undone; its file stays held while that is tried again", "name", f.nodes.name(w.at), "error", err)
		}
		if f.writes.stopping.Load() {
			break
		}
		time.Sleep(undoRetry)
	}
	w.abandon()
}

// commit makes all that has been written durable and final. A later change begins
// a new entry in the journal. The caller has w.mu.
func (w *wholeWrite) commit() error {
	if w.journal == nil {
		return nil
	}
	w.committing = false
	if err := w.journal.Commit(); err != nil {
		w.verdict.Erred(err)
		w.verdict.Erred(syscall.EIO)
		return err
	}
	w.journal = nil
	w.hidden.Store(false)
	return nil
}

func (w *wholeWrite) abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.journal != nil {
		w.journal.Abandon()
		w.journal = nil
	}
}

func (f *fileSystem) undo(w *wholeWrite, hold *locks.Hold, reason string) error {
	// Copying content back can take long, and must not stall lookups meanwhile.
	access := namelock.Change
	w.mu.Lock()
	if w.journal != nil && w.journal.UndoesInPlace() {
		access = namelock.Use
	}
	w.mu.Unlock()
	defer f.lockNode(access, w.node).Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.journal == nil { // a job has replaced the file meanwhile
		return nil
	}
	// What filled the disk is not kept, or the disk would stay full.
	lost := w.verdict.Lost()
	name, keep := w.journal.Name(), !errors.Is(lost, syscall.ENOSPC) && !errors.Is(lost, syscall.EDQUOT)
	w.spareIntruder()
	// An inode number that the undo frees may be another file's at once.
	f.nodes.retire(w.node)
	effect, err := w.journal.Undo(keep)
	if err != nil {
		return err
	}
	w.journal = nil
	f.writes.undone.Add(1)
	f.kernel.ExpireAttributes(w.node.id)
	f.kernel.ExpireAttributes(w.at.dir.id)
	if effect != whole.Committed {
		f.Writes.Report(name, w.by, reason)
		if hold != nil {
			hold.Announce(locks.EventUndone, reason, 0)
		}
		go f.announcer.announce(name, effect == whole.Removed)
	}
	return nil
}

// beforeNameChange is done once a file may be renamed, linked or removed. Only its
// own writer can ask for that during a whole write, and so declares it complete.
// The caller has the file's name locked.
func (f *fileSystem) beforeNameChange(op *operation, n *node) (outcome, error) {
	if n == nil {
		return done, nil
	}
	w := n.currentWrite()
	if w == nil || w.hasEnded() {
		return done, nil
	} else if w.closing.Load() {
		op.awaited = w
		return writeIsEnding, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if lost := w.verdict.Lost(); lost != nil && op.also.dir != nil {
		return done, lost // it can still be removed, to make room
	}
	return done, w.commit()
}

// yieldToJob ends the protection of a file that a job is about to replace or
// remove, since an undo after that would take back the job's change.
func (n *node) yieldToJob() error {
	if w := n.currentWrite(); w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.commit()
	}
	return nil
}

func (w *wholeWrite) hasEnded() bool {
	select {
	case <-w.ended:
		return true
	default:
		return false
	}
}

// AwaitWrites returns once the whole writes whose writers have closed or died are
// committed or undone, for these datasets and all beneath them.
func (s *Server) AwaitWrites(names []string) {
	f := s.files
	if f.writes.count.Load() == 0 {
		return
	}
	for _, w := range f.writes.all() {
		own := f.nodes.name(f.nodes.placeOf(w.node, 0))
		if slices.ContainsFunc(names, func(name string) bool { return name == "." || own == name || strings.HasPrefix(own, name+"/") }) {
			f.settleWrite(w)
			if w.closing.Load() {
				<-w.ended
			}
		}
	}
}

// FreshWrite returns what makes the whole write of a dataset fail, if that has emptied or
// created it and has written nothing yet. Otherwise it returns nil.
func (s *Server) FreshWrite(name string) (fail func(reason string)) {
	f := s.files
	if f.writes.count.Load() == 0 {
		return nil
	}
	st, err := f.Store.Stat(name)
	n := f.nodes.find(&st)
	if err != nil || st.Size != 0 || n == nil {
		return nil
	}
	w := n.currentWrite()
	if w == nil || w.closing.Load() {
		return nil
	}
	return w.verdict.Fail
}

// EndWrites lets the whole writes that are closed finish, and undoes the rest. The
// daemon calls it as it stops.
func (s *Server) EndWrites() {
	f := s.files
	f.writes.stopping.Store(true)
	// A close that has returned may be yet to be read from the kernel.
	for start := time.Now(); f.writes.count.Load() > 0 && !f.kernel.Idle() && time.Since(start) < tablePatience; {
		time.Sleep(time.Millisecond)
	}
	for _, w := range f.writes.all() {
		f.settleWrite(w)
		if !w.closing.Swap(true) {
			w.mu.Lock()
			w.verdict.Fail("the daemon was stopped")
			w.mu.Unlock()
			f.endWrite(w, nil)
		}
		<-w.ended
	}
}
