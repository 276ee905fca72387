package view

import (
	"path"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// A textWriter is an open of a dataset's text for writing. Text has no fixed
// place among records, so it can only be written in order: from the start of an
// emptied dataset, or at the end.
type textWriter struct {
	draft *draft
	hold  *locks.Hold
	slot  *handover.Slot
	// inode is the number that the mount shows for the view.
	inode uint64
	// onlyAppends is set inside a job that has the dataset with status mod.
	onlyAppends bool
	appends     bool
	// next is the offset of the next write, or -1 if the dataset must be emptied
	// first. It is guarded by the draft's mu.
	next int64
	// old reads the text that was there, for an open with O_RDWR. It is guarded by
	// the draft's mu, and nil until the first read.
	old *textReader
}

var (
	errOutOfOrder = fault.New(syscall.ESPIPE, "text can only be rewritten from its start or appended to, in order; open it with O_TRUNC or O_APPEND")
	errReadBack   = fault.New(syscall.EBADF, "text that is being written cannot be read back; close it, and open it again")
)

func textInode(name string) uint64 {
	return vfile.Info{Inode: identity}.Number([]string{path.Join(ctl.TextDir, name)})
}

func (t *textTree) openWriter(call vfile.Call, name string, hold *locks.Hold, flags int) (*textWriter, error) {
	c := call.Caller()
	file, size, err := t.open(c.User(), name, syscall.O_RDWR)
	if err != nil {
		return nil, err
	}
	w := &textWriter{hold: hold, slot: vfile.SlotOf(call), inode: textInode(name), onlyAppends: hold.Appends(name)}
	w.draft, err = t.joinDraft(c, name, file, size)
	if err != nil {
		return nil, err
	}
	w.appends = w.onlyAppends || flags&syscall.O_APPEND != 0
	if size > 0 {
		w.next = -1
	}
	w.draft.mu.Lock()
	if flags&syscall.O_TRUNC != 0 {
		err = w.empty(c)
	}
	t.memory().Commit(w.changes()...)
	w.draft.mu.Unlock()
	if err != nil {
		w.draft.leave(nil) // the caller releases the hold
		return nil, err
	}
	return w, nil
}

// empty starts a rewrite. The caller has the draft's mu.
func (w *textWriter) empty(c vfile.Caller) error {
	d := w.draft
	if w.onlyAppends {
		return nil
	}
	if !d.emptied && d.change == nil { // the records are still the old ones
		if err := checkRewrite(c, d.file, d.format); err != nil {
			return err
		}
	}
	d.empty()
	w.next = 0
	return nil
}

func (w *textWriter) WriteAt(call vfile.Call, p []byte, off int64) error {
	w.draft.judge.Wrote(call.Caller().TID)
	return w.draft.try(func() error {
		if !w.appends && off != w.next {
			return errOutOfOrder
		}
		w.next += int64(len(p))
		if err := w.draft.write(call.Caller(), w.hold, p); err != nil {
			return err
		}
		vfile.Commit(call, nil, w.changes()...)
		return nil
	})
}

func (w *textWriter) Truncate(call vfile.Call, size int64) error {
	return w.draft.try(func() error {
		if size == 0 {
			err := w.empty(call.Caller())
			w.slot.Memory().Commit(w.changes()...)
			return err
		} else if size != w.next || w.appends {
			return errOutOfOrder
		}
		return nil
	})
}

// Flush cannot end the write, since a descriptor may have copies: a shell closes
// one before its command has written anything. So it makes the text so far
// durable, and reports what would go wrong if this close were the last.
func (w *textWriter) Flush(call vfile.Call) error {
	w.draft.closedBy(call.Caller().TID, w.inode)
	return w.draft.flush(w.hold)
}

// Read lets a program read the text before it rewrites it.
func (w *textWriter) Read(call vfile.Call, p []byte, off int64) (n int, err error) {
	d := w.draft
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.changed() {
		err = errReadBack
	} else if w.old == nil {
		w.old, err = d.tree.newReader(d.name, d.file, w.hold)
	}
	if err != nil {
		return 0, d.tree.logged(cannotRead, d.name, err)
	}
	return w.old.Read(call, p, off)
}

func (*textWriter) Write(vfile.Call, []byte) error { return syscall.EINVAL }

// Close ends the write before it returns, so that whoever waits for closes to be
// handled, as a job's end does, finds the dataset whole.
func (w *textWriter) Close() { w.draft.leave(w.hold) }
