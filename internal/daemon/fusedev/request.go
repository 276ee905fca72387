package fusedev

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dsfs/internal/daemon/handover"
)

// The kernel delivers a request only once. So each is read straight into memory that
// outlives the daemon, and stays there until it has been answered.

const (
	inboxKind, requestKind, initKind handover.Kind = "inbx", "rqst", "init"
	// idleInboxes is how many are kept for later.
	idleInboxes = maxHelpers + 1
	// The kernel leaves the last two bytes of a header unused. In the kept copy, one says
	// that the request is waiting, and the other how far it is suspected of killing daemons.
	waitingByte, suspicionByte = headerSize - 2, headerSize - 1
)

// An inbox is a buffer that a request is read into.
type inbox struct {
	record handover.Record
	bytes  []byte
}

type inboxes struct {
	mu   sync.Mutex
	idle []*inbox
}

func (c *Conn) getInbox() *inbox {
	all := &c.inboxes
	all.mu.Lock()
	if n := len(all.idle); n > 0 {
		defer all.mu.Unlock()
		box := all.idle[n-1]
		all.idle = all.idle[:n-1]
		return box
	}
	all.mu.Unlock()
	box := new(inbox)
	box.bytes = c.memory.Buffer(&box.record, inboxKind, MaxWrite+headroom)
	return box
}

func (c *Conn) putInbox(box *inbox) {
	all := &c.inboxes
	all.mu.Lock()
	kept := len(all.idle) < idleInboxes
	if kept {
		all.idle = append(all.idle, box)
	}
	all.mu.Unlock()
	if !kept {
		c.memory.Delete(&box.record)
	}
}

// A request is one that has been read, and not yet answered.
type request struct {
	unique uint64
	in     []byte
	// kept is the copy that outlives the daemon, or nil. It is in box, or else in record.
	kept   []byte
	box    *inbox
	record handover.Record
	// note is what the handler has left for a successor.
	note    handover.Record
	waiting atomic.Bool
	// closing is set for a RELEASE that later requests may be waiting for.
	closing *closing
}

func (r *request) setWaiting(waiting bool) {
	r.waiting.Store(waiting)
	if r.kept == nil {
		return
	}
	r.kept[waitingByte] = 0
	if waiting {
		r.kept[waitingByte] = 1
	}
}

// requests has those in hand.
type requests struct {
	mu       sync.Mutex
	byUnique map[uint64]*request
}

func (all *requests) add(r *request) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byUnique == nil {
		all.byUnique = map[uint64]*request{}
	}
	all.byUnique[r.unique] = r
}

func (all *requests) get(unique uint64) *request {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byUnique[unique]
}

// admit makes a request of what has been read into an inbox. A large one takes the inbox.
func (c *Conn) admit(in []byte, box **inbox) *request {
	h := HeaderOf(in)
	r := &request{unique: h.Unique, in: in}
	if len(in) > smallRequest {
		r.kept, r.box, *box = in, *box, nil
	} else {
		r.in = slices.Clone(in) // it may wait for hours, so it keeps no more than it needs
	}
	if !expectsAnswer(h) {
		return r
	}
	if h.Opcode == OpInit {
		c.memory.Commit(handover.PutBytes(new(handover.Record), initKind, in))
	}
	if r.box == nil {
		c.memory.Commit(handover.PutBytes(&r.record, requestKind, in))
		r.kept = c.memory.Bytes(&r.record)
	}
	c.requests.add(r)
	return r
}

// expectsAnswer is false for the requests that a successor must not repeat. A FORGET that
// is lost costs only memory, and the kernel repeats an INTERRUPT when isUnanswered asks.
func expectsAnswer(h *Header) bool {
	return h.Opcode != opForget && h.Opcode != opBatchForget && h.Opcode != OpInterrupt
}

// forget follows a request's answer.
func (c *Conn) forget(r *request) {
	c.requests.mu.Lock()
	delete(c.requests.byUnique, r.unique)
	c.requests.mu.Unlock()
	c.memory.Commit(handover.Remove(&r.record), handover.Remove(&r.note))
	if r.box != nil {
		c.putInbox(r.box)
	}
}

// Note returns a record that lasts until a request in hand is answered, or nil. Only
// that request's handler may change it. A successor passes it to AdoptNote.
func (c *Conn) Note(unique uint64) *handover.Record {
	if r := c.requests.get(unique); r != nil {
		return &r.note
	}
	return nil
}

// Waiting says that a request in hand is only waiting, until the function that it returns is called.
func (c *Conn) Waiting(unique uint64) (done func()) {
	r := c.requests.get(unique)
	if r == nil || r.waiting.Load() {
		return func() {}
	}
	r.setWaiting(true)
	return func() { r.setWaiting(false) }
}

// Pause reads no more requests, and gives those in hand some time to end or to wait.
func (c *Conn) Pause(patience time.Duration) {
	c.paused.Store(true)
	for start := time.Now(); c.anyAtWork() && time.Since(start) < patience; {
		time.Sleep(patience / 200)
	}
}

// Continue undoes Pause.
func (c *Conn) Continue() { c.paused.Store(false) }

func (c *Conn) anyAtWork() bool {
	c.requests.mu.Lock()
	defer c.requests.mu.Unlock()
	for _, r := range c.requests.byUnique {
		if !r.waiting.Load() {
			return true
		}
	}
	return false
}
