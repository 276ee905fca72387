package fs

import (
	"cmp"
	"encoding/binary"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
)

// Resume restores what the kernel knows from the last daemon: nodes, open files, and calls
// that are under way. Call it after Attach, when the lock table and the jobs have been
// restored. recoverRest must end the transactions that no open file or job has taken up.
func (s *Server) Resume(left fusedev.Inheritance, recoverRest func() error) error {
	f, d := s.files, s.dispatcher
	_, _ = d.protocol.HandleRequest([][]byte{left.Init}, [][]byte{make([]byte, 4096)}) // go-fuse decodes by what it says

	unanswered, returning := map[uint64]bool{}, map[int]bool{}
	for _, h := range left.Unanswered {
		unanswered[h.Unique], returning[int(h.TID)] = true, true
	}
	if err := cmp.Or(f.resumeNotes(left.Unanswered), f.nodes.resume(), f.inheritWrites()); err != nil {
		return err
	}
	backings, err := f.resumeHandles(unanswered)
	if err != nil {
		return err
	}
	err = cmp.Or(f.kernel.KeepBackings(backings), f.resumeListings(unanswered), f.resumeRewrites(), f.resumeHeirs(), f.settleWrites(), d.control.resume(unanswered))
	if err != nil {
		return err
	}
	f.Memory.CloseUnclaimed() // their flocks would pass for survivors
	if err := recoverRest(); err != nil {
		return err
	}
	f.settleReplacements()
	if err := f.resumeRemovals(unanswered); err != nil {
		return err
	}

	tries := f.Memory.LoadBytes(firstTryKind)
	for _, try := range tries {
		if binary.NativeEndian.Uint64(try.Data) == 0 { // or else the retry has come
			returning[int(fusedev.HeaderOf(try.Data[usedBySize:]).TID)] = true
		}
	}
	f.Locks.DropUnowned(returning)
	d.rehearse(unanswered, tries)
	return nil
}

func (f *fileSystem) resumeNotes(unanswered []fusedev.Header) error {
	f.redone.notes = map[uint64]*note{}
	for _, h := range unanswered {
		f.redone.notes[h.Unique] = new(note)
	}
	f.redone.count.Store(int32(len(unanswered)))
	notes, err := handover.Load[note](f.Memory)
	for _, n := range notes {
		if f.kernel.AdoptNote(n.Value.Unique, n.Record) {
			f.redone.notes[n.Value.Unique] = &n.Value
		}
	}
	return err
}

// CaughtUp goes on with what the last daemon did in the background.
func (d *dispatcher) CaughtUp() {
	f := d.f
	for _, h := range f.handles.all() {
		if h.isReleased() && f.handles.remove(h.fh) != nil {
			go f.release(h)
		}
	}
	if f.writes.caughtUp != nil {
		f.writes.caughtUp()
	}
	go f.holdOpenFiles() // an exempt rule may have just been removed
	d.ready()
}

func (h *handle) isReleased() bool {
	h.node.mu.Lock()
	defer h.node.mu.Unlock()
	return h.released
}

// A rewriteRecord says that a thread has made a file beside those that it is reading.
type rewriteRecord struct {
	TID          int
	Dir, Created uint64
}

func (rewriteRecord) RecordKind() handover.Kind { return "rewr" }

// resumeRewrites follows resumeHandles, which has counted the readers.
func (f *fileSystem) resumeRewrites() error {
	records, err := handover.Load[rewriteRecord](f.Memory)
	for _, r := range records {
		dir, _ := f.nodes.get(r.Value.Dir)
		who := reader{r.Value.TID, dir}
		if reads, found := f.rewrites.readers[who]; found {
			reads.created, reads.record = r.Value.Created, &r.Record
			f.rewrites.readers[who] = reads
		} else {
			f.Memory.Delete(&r.Record)
		}
	}
	for _, hold := range f.Locks.ResumeKept() {
		kept := new(keptRead)
		kept.hold.own(hold)
		f.rewrites.kept.Add(hold.Party().TID, kept, false)
	}
	return err
}
