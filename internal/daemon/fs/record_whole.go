package fs

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// A writeRecord is a handle's part in a whole write, or its watch for a crash.
type writeRecord struct {
	Whole   verdict.ID             `cbor:"1,keyasint,omitempty"`
	Unruled *verdict.UnruledRecord `cbor:"2,keyasint,omitempty"`
	// Flushed is the last FLUSH that Unruled has heard of.
	Flushed uint64 `cbor:"3,keyasint,omitempty"`
}

// A wholeRecord is a wholeWrite. It is saved before the records of its handles, and deleted after them.
type wholeRecord struct {
	ID      verdict.ID
	Node    uint64
	At      placeRecord
	Opener  locks.Party
	UID     uint32
	PID     int
	Command string
	// Txn may have ended.
	Txn              txn.Ref `cbor:",omitzero"`
	Hidden, Intruded bool    `cbor:",omitempty"`
}

func (wholeRecord) RecordKind() handover.Kind { return "whol" }

// writeRecordOf describes that. The caller has the node's mu.
func (f *fileSystem) writeRecordOf(h *handle) writeRecord {
	r := writeRecord{Unruled: h.unruled.Record(), Flushed: h.flushed.Load()}
	if h.write != nil {
		r.Whole = h.write.id
	}
	return r
}

// saveWrite records a write. journal is the one that it has just begun, or else nil.
func (f *fileSystem) saveWrite(w *wholeWrite, journal *whole.Write) {
	if f.Memory == nil {
		return
	}
	w.saving.Lock()
	defer w.saving.Unlock()
	w.ref = cmp.Or(journal.Ref(), w.ref)
	f.Memory.Save(&w.record, &wholeRecord{
		ID: w.id, Node: w.node.id, At: w.at.record(), Opener: w.opener, UID: w.by.UID, PID: w.by.PID, Command: w.by.Command,
		Txn: w.ref, Hidden: w.hidden.Load(), Intruded: w.intruded.Load(),
	})
}

// forgetWrite leaves nothing of a write to a successor, if it has ended. w may be nil.
func (f *fileSystem) forgetWrite(w *wholeWrite) {
	if w == nil || !w.hasEnded() {
		return
	}
	w.saving.Lock()
	defer w.saving.Unlock()
	f.Memory.Delete(&w.record)
	w.verdict.Forget()
	f.forgetRemoval(w.removal)
}

// inheritWrites precedes resumeHandles.
func (f *fileSystem) inheritWrites() error {
	if err := f.closers.Inherit(); err != nil {
		return err
	}
	records, err := handover.Load[wholeRecord](f.Memory)
	f.writes.inherited = map[verdict.ID]*wholeWrite{}
	for _, left := range records {
		r := left.Value
		n, _ := f.nodes.get(r.Node)
		judge := f.closers.Resume(r.ID)
		if n == nil || judge == nil {
			f.Memory.Delete(&left.Record)
			continue
		}
		w := &wholeWrite{
			node: n, opener: r.Opener, by: whole.Writer{UID: r.UID, PID: r.PID, Command: r.Command}, verdict: judge, ended: make(chan struct{}),
			id: r.ID, record: left.Record, ref: r.Txn,
		}
		// The kernel may have forgotten the directory that a file has been moved from.
		w.at = cmp.Or(f.nodes.resumePlace(r.At), f.nodes.placeOf(n, 0), place{f.nodes.root, r.At.Base})
		w.hidden.Store(r.Hidden)
		w.intruded.Store(r.Intruded)
		f.writes.inherited[r.ID] = w
	}
	return err
}

// resumeWrite restores a writeRecord.
func (f *fileSystem) resumeWrite(h *handle, r writeRecord) {
	if r.Unruled != nil {
		h.unruled = r.Unruled.Resume(h.fd)
		h.flushed.Store(r.Flushed)
	}
	h.write = f.writes.inherited[r.Whole]
	if w := h.write; w != nil {
		if w.writers == 0 {
			f.reviveWrite(w, h.hold.get().Check, h.node.guard.fd)
		}
		w.writers++
	}
}

// reviveWrite gives an inherited write its journal and its node. fd has its file open.
func (f *fileSystem) reviveWrite(w *wholeWrite, fence func() error, fd int) {
	var err error
	w.fence = fence
	w.journal, err = f.Writes.Resume(w.ref, w.by, fence, func(string, bool) (int, error) { return fd, nil })
	if err != nil && !errors.Is(err, txn.ErrEnded) {
		w.verdict.Erred(unix.EIO)
	}
	if w.journal == nil {
		w.hidden.Store(false)
	} else {
		committed, decided := w.journal.Decided()
		w.committing, w.over = committed, decided && !committed
	}
	w.node.write.Store(w)
	f.writes.add(w)
	f.descriptors.add(w.by.UID, writeDescriptors)
}

// settleWrites follows resumeHandles, and deals with the writes whose only open was never
// answered. Mostly that open began the write, and recovery takes back what it did. But it
// may have joined one whose other opens have since been closed.
func (f *fileSystem) settleWrites() (err error) {
	for _, w := range f.writes.inherited {
		if w.writers > 0 {
			continue
		}
		if !f.endIfUsed(w) {
			close(w.ended)
		}
		f.forgetWrite(w)
	}
	f.writes.inherited = nil
	defer f.closers.DropRest()
	if f.Writes != nil && f.Writes.ResumeOthers != nil {
		f.writes.caughtUp, err = f.Writes.ResumeOthers(&f.closers)
	}
	return err
}

// failIfEmptied is for an open that was never answered. If it was emptying a write that no
// other open has any more, that must not be committed empty.
func (f *fileSystem) failIfEmptied(r *handleRecord) {
	if r.Writer == nil || r.Flags&unix.O_TRUNC == 0 {
		return
	}
	if w := f.writes.inherited[r.Writer.Write.Whole]; w != nil && w.writers == 0 {
		w.verdict.Fail("the daemon died while another open was emptying it")
	}
}

func (f *fileSystem) endIfUsed(w *wholeWrite) bool {
	if !w.verdict.Used() || w.node.write.Load() != nil {
		return false
	}
	fd, err := f.Store.OpenAt(f.nodes.name(w.at), unix.O_PATH, 0)
	if err != nil {
		return false
	}
	f.reviveWrite(w, func() error { return nil }, fd)
	_ = unix.Close(fd)
	w.closing.Store(true)
	w.awaitVerdict()
	// No request is served meanwhile, so an undo that fails is left to recovery, and not tried again.
	f.writes.stopping.Store(true)
	defer f.writes.stopping.Store(false)
	f.endWrite(w, nil)
	return true
}

// A removalRecord is a removal.
type removalRecord struct {
	By proc.ID
	At int64
	// These are of the version.
	Name, Program, Job string
	UID                uint32
	ID                 versions.ID
	Reach              versions.Reach
	Size               int64
	// TakenBy is the CREATE that is taking the file back, and File is that file.
	TakenBy uint64     `cbor:",omitempty"`
	File    fileRecord `cbor:",omitzero"`
}

func (removalRecord) RecordKind() handover.Kind { return "remv" }

func (f *fileSystem) saveRemoval(r *removal, takenBy uint64, file fileID) {
	v := &r.kept
	f.Memory.Save(&r.record, &removalRecord{r.by, r.at.UnixNano(), v.Name, v.Program, v.Job, v.UID, v.ID, v.Reach, v.Size, takenBy, file.record()})
}

func (f *fileSystem) forgetRemoval(r *removal) {
	if r != nil {
		f.Memory.Delete(&r.record)
	}
}

// resumeRemovals follows recovery, which has put back a file that an unanswered CREATE had
// taken from the versions. That file is removed again, so that the CREATE starts afresh.
func (f *fileSystem) resumeRemovals(unanswered map[uint64]bool) error {
	records, err := handover.Load[removalRecord](f.Memory)
	f.removals.byName = map[string]*removal{}
	for _, left := range records {
		v := left.Value
		note := versions.Note{Name: v.Name, Why: versions.Removed, UID: v.UID, Program: v.Program, Job: v.Job, ID: v.ID, Reach: v.Reach}
		r := &removal{by: v.By, at: time.Unix(0, v.At), kept: versions.Version{Note: note, Size: v.Size}, record: left.Record}
		if unanswered[v.TakenBy] {
			f.removeAgain(r, v.File.id())
		} else if v.TakenBy != 0 || time.Since(r.at) > recreateWithin {
			f.forgetRemoval(r)
			continue
		}
		f.forgetRemoval(f.removals.byName[v.Name])
		f.removals.byName[v.Name] = r
	}
	return err
}

func (f *fileSystem) removeAgain(r *removal, file fileID) {
	t := f.locate(r.kept.Name)
	if !t.exists || t.dir == nil || idOf(&t.st) != file {
		return
	}
	err := f.inDirectory(t.place, func(dir int) error {
		if _, err := f.Versions.Stat(r.kept); err == nil {
			return unix.Unlinkat(dir, t.base, 0)
		}
		kept, err := f.Versions.Move(dir, t.base, r.kept.Note)
		r.kept = cmp.Or(kept, r.kept)
		return err
	})
	if err != nil {
		f.Log.Error("a file that had been removed is back, and cannot be removed again", "dataset", t.name, "error", err)
	}
	f.saveRemoval(r, 0, fileID{})
}

// A bequestRecord is a bequest. FH is 0 until the file has been created again.
type bequestRecord struct {
	By      vfile.Caller
	Dir, FH uint64
	Base    string
	Removed int64
	// Format is kept without its NoBDW and Copybook.
	Format   record.Format
	NoBDW    bool
	Copybook string
}

func (bequestRecord) RecordKind() handover.Kind { return "heir" }

func (f *fileSystem) saveBequest(b *bequest, fh uint64) {
	f.Memory.Save(&b.record, &bequestRecord{b.by, b.dir, fh, b.base, b.removed.UnixNano(), b.format, b.format.NoBDW, b.format.Copybook})
}

// resumeHeirs follows resumeHandles.
func (f *fileSystem) resumeHeirs() error {
	records, err := handover.Load[bequestRecord](f.Memory)
	h := &f.heirs
	h.byThread, h.byHandle = map[uint32]*bequest{}, map[uint64]*bequest{}
	for _, left := range records {
		r := left.Value
		r.Format.NoBDW, r.Format.Copybook = r.NoBDW, r.Copybook
		b := &bequest{r.By, r.Dir, r.Base, r.Format, time.Unix(0, r.Removed), left.Record}
		if f.handles.get(r.FH) != nil {
			h.byHandle[r.FH] = b
		} else { // any CREATE was never answered
			f.dropBequest(uint32(r.By.TID))
			h.byThread[uint32(r.By.TID)] = b
		}
	}
	return err
}
