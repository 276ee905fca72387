package fs

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A pending retry is the rest of a request that has been answered, so no successor would
// handle it again. So the request is kept, and the successor rehearses it: it goes as far
// as the queue, changes nothing and sends no answer. That leaves the same pending retry.

// The record of a first try is its usedBy, and then the request.
const (
	firstTryKind handover.Kind = "rtry"
	usedBySize   int           = 8
)

// firstTries has, for each thread, the request that it was last told to retry.
type firstTries struct {
	count atomic.Int32

	mu       sync.Mutex
	byThread map[int]*firstTry
}

type firstTry struct {
	record handover.Record
	// unique is the request's, and usedBy that of the one that has used its pending retry up.
	unique, usedBy uint64
}

// followRetry comes before the answer to a request.
func (f *fileSystem) followRetry(h *fusedev.Header, in []byte) {
	if f.Memory == nil || f.retries.Empty() && f.tries.count.Load() == 0 || h.MayBeAsynchronous() {
		return
	}
	switch pending := f.retries.Peek(int(h.TID)); {
	case pending == nil:
		f.tries.end(f.Memory, int(h.TID), func(try *firstTry) bool {
			try.usedBy = h.Unique
			if kept := f.Memory.Bytes(&try.record); kept != nil {
				binary.NativeEndian.PutUint64(kept, h.Unique)
			}
			return false
		})
	case pending.op.unique == h.Unique:
		f.tries.put(f.Memory, h, &firstTry{unique: h.Unique}, in)
	}
}

func (t *firstTries) put(m *handover.Memory, h *fusedev.Header, try *firstTry, in []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byThread == nil {
		t.byThread = map[int]*firstTry{}
	}
	changes := []handover.Change{handover.PutBytes(&try.record, firstTryKind, append(make([]byte, usedBySize), in...))}
	if old := t.byThread[int(h.TID)]; old != nil {
		changes = append(changes, handover.Remove(&old.record))
	}
	m.Commit(changes...)
	t.byThread[int(h.TID)] = try
	t.count.Store(int32(len(t.byThread)))
}

// end forgets a thread's first try, if it is still the one that is meant.
func (t *firstTries) end(m *handover.Memory, tid int, meant func(*firstTry) bool) {
	if t.count.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if try := t.byThread[tid]; try != nil && meant(try) {
		m.Delete(&try.record)
		delete(t.byThread, tid)
		t.count.Store(int32(len(t.byThread)))
	}
}

// Answered forgets the first try that a request has been the retry of. Until the answer, a
// successor would need it to know the request for a retry.
func (d *dispatcher) Answered(h *fusedev.Header) {
	f, tid := d.f, int(h.TID)
	if f.redone.count.Load() > 0 {
		f.redone.end(h.Unique)
	}
	f.tries.end(f.Memory, tid, func(try *firstTry) bool { return try.usedBy == h.Unique })
}

// rehearse restores the pending retries.
func (d *dispatcher) rehearse(unanswered map[uint64]bool, tries []handover.InheritedBytes) {
	f, out := d.f, make([]byte, 4096)
	for _, try := range tries {
		usedBy, in := binary.NativeEndian.Uint64(try.Data), slices.Clone(try.Data[usedBySize:])
		h := fusedev.HeaderOf(in)
		// Its thread may never have been told to retry, or may have done so already.
		if !unanswered[h.Unique] && (usedBy == 0 || unanswered[usedBy]) {
			f.rehearsing.Store(h.Unique)
			_, _ = d.protocol.HandleRequest([][]byte{in}, [][]byte{out})
			f.rehearsing.Store(0)
			f.resumeGrant(h)
		}
		if f.retries.Peek(int(h.TID)) == nil {
			f.Memory.Delete(&try.Record)
		} else {
			f.tries.put(f.Memory, h, &firstTry{record: try.Record, unique: h.Unique}, in)
		}
	}
}

// resumeGrant follows the rehearsal of an open whose file was replaced while it waited. The
// kernel may have forgotten that file by now. The retry must still find the grant, or the
// file could be replaced once more, and the kernel retries only once.
func (f *fileSystem) resumeGrant(h *fusedev.Header) {
	if h.Opcode != fusedev.OpOpen {
		return
	}
	tid := int(h.TID)
	hold := f.Locks.ResumeOpenOf(tid)
	if hold == nil {
		return
	}
	op := &operation{call: call{f: f, caller: vfile.Caller{UID: h.UID, GID: h.GID, TID: tid}, opcode: h.Opcode, unique: h.Unique}}
	op.hold.own(hold)
	f.keepForRetry(op)
}

// rehearseOperation is run for a rehearsal.
func (f *fileSystem) rehearseOperation(op *operation) error {
	op.willRetry = true
	request, err := op.plan()
	if err == nil && len(request.Claims) > 0 {
		err = f.submit(op, request)
	}
	if err != nil {
		return err
	}
	return f.askForRetry(op)
}
