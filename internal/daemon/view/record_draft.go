package view

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"dsfs/dataset/record"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// Records are written at known offsets. So a successor that has the text's progress as it
// was before a call can make the call again, however much of it has been done.

// A draftRecord is a draft.
type draftRecord struct {
	ID     verdict.ID
	Name   string
	Format readFormat
	// Last is the last byte of the old content.
	Last byte
	FD   int
	// Device and Inode are those of the file that was opened.
	Device, Inode uint64
	UID           uint32
	PID           int
	Command       string
	// Txn may have ended.
	Txn    txn.Ref
	Failed errorRecord `cbor:",omitzero"`
	Text   textRecord
}

func (draftRecord) RecordKind() handover.Kind { return "drft" }

type textRecord struct {
	Emptied, Unflushed bool
	Encoder            *record.Progress
	End                int64
	Lead               []byte
	TailErr, Died      errorRecord `cbor:",omitzero"`
}

type errorRecord struct {
	Errno uint32
	Text  string
}

func recordOfError(err error) errorRecord {
	if err == nil {
		return errorRecord{}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return errorRecord{uint32(cmp.Or(errno, syscall.EIO)), err.Error()}
}

func (r errorRecord) err() error {
	if r.Errno == 0 {
		return nil
	}
	return fault.New(syscall.Errno(r.Errno), r.Text)
}

// A writerRecord is a textWriter.
type writerRecord struct {
	Draft                verdict.ID
	Token                enq.Token
	OnlyAppends, Appends bool
	Next                 int64
}

func (writerRecord) RecordKind() handover.Kind { return "vwtr" }

func (t *textTree) memory() *handover.Memory { return t.Writes.Txns.Memory }

// saveTarget records all but the text's progress. The caller has mu.
func (d *draft) saveTarget() {
	d.kept.Txn, d.kept.Failed = cmp.Or(d.change.Ref(), d.kept.Txn), recordOfError(d.failed)
	d.tree.memory().Save(&d.record, &d.kept)
}

// progress records the text, which must not be in the middle of a call. The caller has mu.
func (d *draft) progress() handover.Change {
	d.kept.Text = textRecord{
		Emptied: d.emptied, Unflushed: d.unflushed, End: d.end, Lead: d.lead, TailErr: recordOfError(d.tailErr), Died: recordOfError(d.died),
	}
	if d.encoder != nil && d.tree.memory() != nil {
		d.kept.Text.Encoder = new(d.encoder.Progress())
	}
	return handover.Put(&d.record, &d.kept)
}

func (d *draft) saveProgress() { d.tree.memory().Commit(d.progress()) }

// forget comes before the file is closed.
func (d *draft) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tree.memory().Delete(&d.record)
	d.judge.Forget()
}

// changes needs the draft's mu.
func (w *textWriter) changes() []handover.Change {
	return []handover.Change{w.draft.progress(), w.slot.Put(writerRecord{w.draft.kept.ID, readToken(w.hold), w.onlyAppends, w.appends, w.next})}
}

// awaitOpen is how long an inherited draft that has no open waits for one. An open that was
// never answered is made again, and may have joined the text of one that has been closed.
const awaitOpen = time.Second

// resumeDrafts precedes resumeWriter. Each draft counts an open until the first takes that over.
func (t *textTree) resumeDrafts(watcher *verdict.Watcher) (caughtUp func(), err error) {
	records, err := handover.Load[draftRecord](t.memory())
	t.inherited = map[verdict.ID]*draft{}
	for _, r := range records {
		d := &draft{tree: t, judge: watcher.Resume(r.Value.ID), kept: r.Value, record: r.Record, opens: 1, vacant: true}
		if d.judge == nil {
			t.memory().Delete(&r.Record)
			continue
		}
		d.resume()
		t.unfinished.Add(1)
		t.mu.Lock()
		t.inherited[r.Value.ID] = d
		for _, id := range d.ids {
			t.drafts[id] = d
		}
		t.mu.Unlock()
	}
	return func() { time.AfterFunc(awaitOpen, t.leaveVacant) }, err
}

func (t *textTree) leaveVacant() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range t.inherited {
		if d.vacant {
			d.vacant = false
			go d.leave(nil)
		}
	}
	t.inherited = nil
}

// enter counts an open. The caller has the tree's mu.
func (d *draft) enter() {
	if !d.vacant {
		d.opens++
	}
	d.vacant = false
}

func (d *draft) resume() {
	r, text, t := &d.kept, &d.kept.Text, d.tree
	t.memory().Claim(r.FD)
	d.format, d.ids = record.Format(r.Format), []fileID{{r.Device, r.Inode}}
	d.target = target{Options: t.Options, name: r.Name, file: os.NewFile(uintptr(r.FD), r.Name)}
	d.writer = whole.Writer{UID: r.UID, PID: r.PID, Command: r.Command, Stop: d.stop}
	d.emptied, d.unflushed, d.end, d.lead = text.Emptied, text.Unflushed, text.End, text.Lead
	d.tailErr, d.died, d.failed = text.TailErr.err(), text.Died.err(), r.Failed.err()
	fresh, err := record.NewEncoder(d.format, r.Last)
	if err == nil {
		d.fresh = *fresh
	}
	if err == nil && text.Encoder != nil {
		fresh.Resume(*text.Encoder)
		d.encoder = fresh
	}
	d.failed = cmp.Or(d.failed, err)
	d.change, err = t.Writes.Resume(r.Txn, d.writer, nil, d.reopen)
	if !errors.Is(err, txn.ErrEnded) {
		d.failed = cmp.Or(d.failed, err)
	}
	if d.change != nil {
		committed, decided := d.change.Decided()
		d.undoing = decided && !committed
	}
	if id, err := idOf(d.file); err == nil && id != d.ids[0] {
		d.ids = append(d.ids, id)
	}
}

// reopen gives the draft the new file, if the last daemon died as it was setting the old one aside.
func (d *draft) reopen(name string, replaced bool) (int, error) {
	id, err := idOf(d.file)
	if err != nil || !replaced || id != d.ids[0] {
		return d.kept.FD, err
	}
	fd, err := d.Store.OpenAt(name, syscall.O_RDWR, 0)
	if err != nil {
		return -1, err
	}
	return d.kept.FD, d.swap(fd)
}

func (t *textTree) resumeWriter(slot *handover.Slot, name string, flags int) (vfile.File, error) {
	var r writerRecord
	if err := slot.Load(&r); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.inherited[r.Draft]
	if d == nil { // its last close was all but done
		return nil, handover.ErrNoState
	}
	hold, _ := t.resumeReadHold(r.Token, []string{ctl.TextDir, name}, flags) // a close that is under way may have released it
	if d.change != nil && d.vacant {
		_, _ = t.Writes.Txns.Resume(d.change.Ref(), txn.Options{Fence: hold.Check}) // it has been resumed before
	}
	d.enter()
	return &textWriter{draft: d, hold: hold, slot: slot, inode: textInode(name), onlyAppends: r.OnlyAppends, appends: r.Appends, next: r.Next}, nil
}
