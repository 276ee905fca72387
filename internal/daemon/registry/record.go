package registry

import (
	"time"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// All that changes while the registry is locked is recorded in one commit, with the result
// of the read or write that changed it. So a successor finds a call done in full or not
// at all, and no byte in a pipe is lost or repeated.

// kept is a part of each thing that has a record.
type kept struct {
	record  handover.Record
	touched bool
	gone    bool
}

func (k *kept) keeping() *kept { return k }

// A recorded thing can say what its record is to be.
type recorded interface {
	keeping() *kept
	put() handover.Change
}

// touch has a thing recorded as it is at the next commit. The registry is locked.
func (r *registry) touch(thing recorded) {
	if k := thing.keeping(); !k.touched {
		k.touched = true
		r.touched = append(r.touched, thing)
	}
}

// forget has a thing's record deleted at the next commit. The registry is locked.
func (r *registry) forget(thing recorded) {
	thing.keeping().gone = true
	r.touch(thing)
}

func (r *registry) takeChanges() (changes []handover.Change) {
	for _, thing := range r.touched {
		k := thing.keeping()
		k.touched = false
		if k.gone {
			changes = append(changes, handover.Remove(&k.record))
		} else {
			changes = append(changes, thing.put())
		}
	}
	r.touched = nil
	return changes
}

// lock is for calls that a program has made. By then every open file has been resumed.
func (r *registry) lock() {
	r.mu.Lock()
	if r.inherited != nil {
		r.dropUnclaimed()
	}
}

func (r *registry) unlock() {
	if len(r.touched) > 0 {
		r.Memory.Commit(r.takeChanges()...)
	}
	r.appendEntries()
	r.mu.Unlock()
}

// serve runs a read or a write with the registry locked. do returns what was read.
func (r *registry) serve(call vfile.Call, do func() ([]byte, error)) (int, error) {
	r.lock()
	defer r.unlock()
	result, err := do()
	if err == nil {
		vfile.Commit(call, result, r.takeChanges()...)
	}
	return len(result), err
}

// numbers has the last of each that was given out.
type numbers struct {
	kept
	numbersRecord
	// chunk needs no record, since it only orders the chunks that there are.
	chunk uint64
}

type numbersRecord struct{ Call, Pipe uint64 }

func (numbersRecord) RecordKind() handover.Kind { return "wnum" }

func (n *numbers) put() handover.Change { return handover.Put(&n.record, n.numbersRecord) }

// chunkKind is that of a chunk's data.
const chunkKind handover.Kind = "wchk"

// A pipe with no pipeRecord has been discarded.
type pipeRecord struct {
	ID     uint64
	Skip   int  `cbor:",omitempty"`
	Closed bool `cbor:",omitempty"`
}

func (pipeRecord) RecordKind() handover.Kind { return "wpip" }

type queueRecord struct {
	Name, ID, Command string
	Parent, ParentID  string
	User              vfile.Caller
	PID               int
	Runner            proc.ID
	Failures, Active  int
	Created           time.Time
	Named             bool
	Signals           uint64
	Category          string
}

func (queueRecord) RecordKind() handover.Kind { return "wque" }

func (q *queue) put() handover.Change {
	r := queueRecord{
		Name: q.name, ID: q.id, Command: q.command, Parent: q.parent, ParentID: q.parentID, User: q.user, PID: q.pid, Runner: q.runner,
		Failures: q.failures, Active: q.active, Created: q.created, Named: q.named, Signals: q.signals.id,
	}
	if q.category != nil {
		r.Category = q.category.name
	}
	return handover.Put(&q.record, r)
}

type entryRecord struct {
	Line []byte
	Made time.Time
}

func (entryRecord) RecordKind() handover.Kind { return "went" }

func (e *newEntry) put() handover.Change {
	return handover.Put(&e.record, entryRecord{e.Line(), time.Now()})
}

type removedRecord struct {
	Name, Reason string
	UID          uint32
}

func (removedRecord) RecordKind() handover.Kind { return "wrem" }

func (q *removedQueue) put() handover.Change {
	return handover.Put(&q.record, removedRecord{q.name, q.reason, q.uid})
}

type categoryRecord struct {
	UID    uint32
	Name   string
	Max    int
	Askers []string
}

func (categoryRecord) RecordKind() handover.Kind { return "wcat" }

func (c *category) put() handover.Change {
	r := categoryRecord{UID: c.uid, Name: c.name, Max: c.max}
	for _, q := range c.askers {
		r.Askers = append(r.Askers, q.name)
	}
	return handover.Put(&c.record, r)
}

// An endRecord has the ids of a duplex's pipes.
type endRecord struct{ In, Out uint64 }

func (endRecord) RecordKind() handover.Kind { return "wend" }

func (d duplex) ids() endRecord { return endRecord{d.in.id, d.out.id} }

// A callRecord is a connection that waits to be accepted.
type callRecord struct {
	Queue  string
	ID     uint64
	Client endRecord
}

func (callRecord) RecordKind() handover.Kind { return "wcal" }

func (c *connection) put() handover.Change {
	return handover.Put(&c.record, callRecord{c.queue.name, c.id, c.ids()})
}

// A queueRef tells a queue from a later one with its name.
type queueRef struct{ Name, ID string }

func (queueRef) RecordKind() handover.Kind { return "wref" }

type socketRecord struct {
	Replies uint64
	// Hello and Signal are the starts of unfinished messages.
	Hello, Signal []byte    `cbor:",omitempty"`
	Greeted       bool      `cbor:",omitempty"`
	Queue         queueRef  `cbor:",omitzero"`
	Peer          endRecord `cbor:",omitzero"`
	Call          uint64    `cbor:",omitempty"`
}

func (socketRecord) RecordKind() handover.Kind { return "wsoc" }

// put needs the socket locked too.
func (s *socket) put() handover.Change {
	if s.closed {
		return s.slot.Remove()
	}
	r := socketRecord{Replies: s.replies.id, Hello: s.hellos.Unfinished, Signal: s.signals.Unfinished, Greeted: s.greeted}
	if s.queue != nil {
		r.Queue = queueRef{s.queue.name, s.queue.id}
	}
	if s.peer != nil {
		r.Peer = s.peer.ids()
	}
	if s.dialled != nil {
		r.Call = s.dialled.id
	}
	return s.slot.Put(r)
}

type journalReaderRecord struct {
	Files   sections
	Reading bool
}

func (journalReaderRecord) RecordKind() handover.Kind { return "wjrd" }

type stateRecord struct {
	Unfinished []byte `cbor:",omitempty"`
	// Reply is what is unread of the last one's line, and Files what follows that.
	Reply []byte   `cbor:",omitempty"`
	Files sections `cbor:",omitempty"`
	// NoteAt is the size that the notes had, while a line is being added.
	NoteAt *int64 `cbor:",omitempty"`
}

func (stateRecord) RecordKind() handover.Kind { return "wsta" }
