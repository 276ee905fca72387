package view

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"

	"dsfs/dataset/record"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// A draft is a write to a dataset through the text view, from the first open to
// the last close. The opens of one dataset share a draft, as when a program whose
// output is the view opens /dev/stdout.
type draft struct {
	tree   *textTree
	format record.Format
	judge  *verdict.Write
	// ids has its file, and any that this has replaced. The tree's mu guards it, opens
	// and replacing, which is set while the name may lead to a file not yet in ids.
	ids       []fileID
	opens     int
	replacing bool
	// vacant is set while an inherited draft has no open but the one that it counts for itself.
	vacant bool

	mu sync.Mutex
	target
	// emptied is set if the old records are to go, but have not yet.
	emptied bool
	// encoder is nil until there is text.
	encoder *record.Encoder
	// fresh is an encoder that has had no text.
	fresh record.Encoder
	// end is where the next records go. After a flush, the encoder's tail is there.
	end int64
	// lead is the line end that must come before them, if the dataset lacks it.
	lead []byte
	// unflushed is set if there has been a change since the last flush, and tailErr
	// is what that flush found wrong with the last line.
	unflushed bool
	tailErr   error
	// died is set once the judge has said that the writer failed, until the next write.
	died error
	// failed is set once the write has been undone.
	failed error
	// reported is the last error that was logged.
	reported error
	// kept is what record has for a successor.
	kept   draftRecord
	record handover.Record
}

// joinDraft returns the draft of an open dataset, and takes the file over.
func (t *textTree) joinDraft(c vfile.Caller, name string, file *os.File, size int64) (*draft, error) {
	d, err := t.newDraft(c, name, file, size)
	if err != nil {
		_ = file.Close() // nothing was written
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier := t.draftOf(d.ids[0], name); earlier != nil {
		_ = file.Close() // nothing was written
		d = earlier
	} else {
		t.unfinished.Add(1)
		t.drafts[d.ids[0]], d.kept.ID = d, d.judge.Keep()
	}
	d.enter()
	return d, nil
}

// draftOf returns the draft of a file that was opened by a name, or nil. The caller has t.mu.
func (t *textTree) draftOf(id fileID, name string) *draft {
	for key, d := range t.drafts {
		if key == id || d.replacing && d.name == name {
			return d
		}
	}
	return nil
}

func (t *textTree) newDraft(c vfile.Caller, name string, file *os.File, size int64) (*draft, error) {
	id, err := idOf(file)
	if err != nil {
		return nil, err
	}
	format, err := formatOf(file)
	if err != nil {
		return nil, err
	}
	last, err := lastByte(file, record.DataSize(file, size, format))
	if err != nil {
		return nil, err
	}
	encoder, err := record.NewEncoder(format, last)
	if err != nil {
		return nil, err
	}
	writer := whole.Writer{UID: c.UID, PID: t.Locks.Describe(c).Process().PID}
	if st, err := proc.ReadStat(writer.PID); err == nil {
		writer.Command = st.Name
	}
	d := &draft{tree: t, ids: []fileID{id}, format: format, fresh: *encoder, target: target{Options: t.Options, name: name, file: file, writer: writer}}
	d.writer.Stop, d.judge = d.stop, t.Files.BeginVerdict(writer.PID)
	d.kept = draftRecord{
		Name: name, Format: readFormat(format), Last: last, FD: int(file.Fd()), Device: id.device, Inode: id.inode,
		UID: writer.UID, PID: writer.PID, Command: writer.Command,
	}
	return d, nil
}

var errStopped = fault.New(syscall.EIO, "the daemon was stopped")

// stop undoes the write, unless it has been committed.
func (d *draft) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed == nil && d.change != nil {
		d.fail(errStopped)
	}
}

// lastByte returns 0 for an empty file.
func lastByte(file *os.File, size int64) (_ byte, err error) {
	var last [1]byte
	if size > 0 {
		_, err = file.ReadAt(last[:], size-1)
	}
	return last[0], err
}

// try runs a step of the write, with mu held. If that fails, so does the whole write.
func (d *draft) try(step func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed == nil {
		d.fail(step())
	}
	return d.failed
}

// fail undoes the write, unless err is nil. The caller has mu.
func (d *draft) fail(err error) {
	if err == nil {
		return
	}
	d.failed = err
	d.saveTarget()
	d.report(err)
	if err := d.undo(err); err != nil {
		d.Log.Error("a write of text could not be undone, so the dataset stays held until it can", "dataset", d.name, "error", err)
	}
}

// report logs why a write fails, since its writer gets only an errno.
func (d *draft) report(err error) {
	if err != d.reported {
		d.reported = err
		d.Log.Warn("text cannot be written, so the dataset stays as it was", "dataset", d.name, "error", err)
	}
}

// empty discards the text so far, and marks the old records to go. They stay until
// there is something to put in their place. The caller has mu.
func (d *draft) empty() {
	d.emptied, d.encoder, d.end, d.lead, d.unflushed, d.tailErr = true, nil, 0, nil, true, nil
}

// write adds text. The caller has mu.
func (d *draft) write(c vfile.Caller, hold *locks.Hold, text []byte) (err error) {
	if d.encoder == nil {
		d.encoder = new(d.fresh)
		if !d.emptied {
			d.lead, err = d.seekEnd(c)
			if err != nil {
				return err
			}
			d.saveProgress() // the file's size will not show where the old records end
		}
	}
	records := slices.Clone(d.lead)
	d.lead, d.unflushed, d.died = nil, true, nil
	for len(text) > 0 {
		const batch = 256 << 10 // short lines can make very long records
		records, text, err = d.encoder.Encode(records, text, batch)
		if err != nil {
			return err
		}
		if err := d.put(hold, records); err != nil {
			return err
		}
		d.end, records = d.end+int64(len(records)), records[:0]
	}
	return nil
}

// seekEnd readies an append. It returns the line end that the dataset lacks, if any.
func (d *draft) seekEnd(c vfile.Caller) ([]byte, error) {
	info, err := d.file.Stat()
	if err != nil {
		return nil, err
	}
	old, size := &source{file: d.file, tid: c.TID}, info.Size()
	if err := cmp.Or(record.Notice(old, size, d.format), record.Verify(old, size, d.format)); err != nil {
		return nil, fmt.Errorf("nothing can be appended to it: %w", err)
	}
	d.end = record.DataSize(old, size, d.format) // new records take the place of an end mark
	last, err := lastByte(d.file, d.end)
	if err != nil || d.end == 0 || !d.format.Lines() || d.format.CodePage.EndsLine(last) {
		return nil, err
	}
	return []byte{d.format.CodePage.Newline()}, nil
}

// put writes records at the end.
func (d *draft) put(hold *locks.Hold, records []byte) error {
	if len(records) == 0 {
		return nil
	}
	if err := d.ready(hold); err != nil {
		return err
	}
	if err := d.change.Protect(d.end); err != nil {
		return err
	}
	return d.tree.Writes.Txns.Spend(d.writer.UID, func() error {
		_, err := d.file.WriteAt(records, d.end)
		return err
	})
}

// ready lets the dataset be changed, and removes the old records if they are to go.
func (d *draft) ready(hold *locks.Hold) error {
	begun := d.change != nil
	if err := d.begin(hold); err != nil {
		return err
	}
	if !begun {
		d.saveTarget()
	}
	if !d.emptied {
		return nil
	}
	t := d.tree
	t.mu.Lock()
	d.replacing = true
	t.mu.Unlock()
	err := d.target.empty()
	id, idErr := idOf(d.file)
	d.emptied = err != nil
	t.mu.Lock()
	defer t.mu.Unlock()
	d.replacing = false
	if idErr == nil && d.opens > 0 && t.drafts[id] == nil { // later opens will find the new file
		d.ids, t.drafts[id] = append(d.ids, id), d
	}
	return cmp.Or(err, idErr)
}

// flush stores the text so far as if there were no more, unless its writer has failed.
func (d *draft) flush(hold *locks.Hold) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.saveProgress()
	if d.noteDeath() {
		return nil // the closer is most likely the one that has died, and a script may yet write more
	}
	err := d.verdict(hold)
	if err != nil {
		d.report(err)
	}
	return err
}

// verdict returns why the write would fail if it ended now. The caller has mu.
func (d *draft) verdict(hold *locks.Hold) error {
	if d.failed == nil && d.died == nil && d.unflushed {
		d.unflushed = false
		d.fail(d.storeTail(hold))
	}
	return cmp.Or(d.failed, d.died, d.tailErr, hold.Check())
}

func (d *draft) storeTail(hold *locks.Hold) error {
	if d.encoder == nil {
		return nil
	}
	var tail []byte
	tail, d.tailErr = d.encoder.Tail()
	if d.tailErr != nil {
		return nil //nolint:nilerr // the rest of the line may mend it, as it may end a character
	}
	if err := d.put(hold, tail); err != nil || d.change == nil || d.emptied {
		return err
	}
	return d.sync(d.end + int64(len(tail)))
}

// leave releases the hold of an open, after it has ended the write if that was
// its last open.
func (d *draft) leave(hold *locks.Hold) {
	t := d.tree
	t.mu.Lock()
	d.opens--
	last := d.opens == 0
	if last {
		for _, id := range d.ids {
			delete(t.drafts, id)
		}
	}
	t.mu.Unlock()
	if !last {
		release(hold)
		return
	}
	defer t.unfinished.Add(-1)
	d.awaitVerdict()
	cause := d.try(func() error {
		d.noteDeath()
		err := d.verdict(hold)
		if err == nil && d.emptied { // and no text has come
			err = d.ready(hold)
		}
		if err != nil {
			return err
		}
		d.saveProgress()
		return d.commit()
	})
	d.mu.Lock()
	if cause != nil {
		_ = d.undo(cause) // the last daemon may have died first; close tries again
	}
	d.mu.Unlock()
	d.forget()
	d.close(hold, cause)
}
