package fusedev

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// A request that was being handled at a crash gains suspicion, and more if it had the
// lead, as one that is quick to kill does. At the limit it is answered EIO. One that was
// only waiting gains none, however many daemons it outlives.
const (
	suspicionOfLeader, suspicionOfOthers = 4, 1
	suspicionLimit                       = 2 * suspicionOfLeader
)

type connRecord struct{ FD int }

func (connRecord) RecordKind() handover.Kind { return "conn" }

// An Inheritance is what the last daemon had read from the kernel.
type Inheritance struct {
	// Init is the kernel's INIT, which it does not send again.
	Init []byte
	// Unanswered has the requests that Serve will begin with.
	Unanswered []Header
	// Refused has those of them that will be answered EIO, since daemons die of them.
	Refused []Header
}

// Resume takes over the connection of a daemon that has ended. crashed says that it did
// not do so on purpose.
func Resume(m *handover.Memory, crashed bool) (*Conn, Inheritance, error) {
	var left Inheritance
	records, err := handover.Load[connRecord](m)
	inits := m.LoadBytes(initKind)
	if err != nil || len(records) != 1 || len(inits) != 1 {
		return nil, left, errors.Join(errors.New("the last daemon left no connection"), err)
	}
	left.Init = slices.Clone(inits[0].Data)
	m.Claim(records[0].Value.FD)
	c, err := newConn(records[0].Value.FD, m)
	if err != nil {
		return nil, left, err
	}
	c.notices.holding, c.redo = true, []*request{}
	leading := m.Shared().Leading.Swap(0)
	for _, r := range c.loadRequests() {
		h := *HeaderOf(r.in)
		if crashed && r.unique == leading && r.kept[waitingByte] == 0 {
			r.kept[suspicionByte] += suspicionOfLeader
		} else if crashed && r.kept[waitingByte] == 0 {
			r.kept[suspicionByte] += suspicionOfOthers
		}
		if r.isRefused() {
			left.Refused = append(left.Refused, h)
		}
		r.setWaiting(true) // until its turn
		c.redo, left.Unanswered = append(c.redo, r), append(left.Unanswered, h)
	}
	return c, left, nil
}

// isRefused is never true of a RELEASE, whose hold would then last for ever.
func (r *request) isRefused() bool {
	return r.kept[suspicionByte] >= suspicionLimit && HeaderOf(r.in).Opcode != OpRelease
}

// loadRequests returns those that the last daemon had read and not answered, in the kernel's order.
func (c *Conn) loadRequests() (all []*request) {
	m := c.memory
	adopt := func(r *request) {
		r.unique, r.kept = HeaderOf(r.in).Unique, m.Bytes(&r.record)
		if c.requests.get(r.unique) != nil || !c.isUnanswered(r.unique) {
			m.Delete(&r.record)
			return
		}
		c.requests.add(r)
		all = append(all, r)
	}
	for _, kept := range m.LoadBytes(requestKind) {
		adopt(&request{in: slices.Clone(kept.Data), record: kept.Record})
	}
	for _, box := range m.LoadBytes(inboxKind) {
		h := HeaderOf(box.Data)
		if length := int(h.Length); length >= headerSize && length <= len(box.Data) && expectsAnswer(h) {
			r := &request{in: slices.Clone(box.Data[:length])}
			m.Commit(handover.PutBytes(&r.record, requestKind, r.in))
			adopt(r)
		}
		m.Delete(&box.Record)
	}
	slices.SortFunc(all, func(a, b *request) int { return cmp.Compare(a.unique, b.unique) })
	return all
}

// isUnanswered asks the kernel, which alone knows whether a reply got there. The question
// is a request to repeat the INTERRUPT of that request. It fails with ENOENT only if the
// request has been answered, and does repeat an interrupt that the last daemon had read.
func (c *Conn) isUnanswered(unique uint64) bool {
	const interruptBit = 1
	return c.reply(unique|interruptBit, unix.EAGAIN) != unix.ENOENT
}

func (c *Conn) reply(unique uint64, errno unix.Errno) error {
	message := native.AppendUint32(native.AppendUint32(nil, outHeaderSize), uint32(-int32(errno)))
	_, err := unix.Write(c.fd, native.AppendUint64(message, unique))
	return err
}

// AdoptNote makes a record that the last daemon left the Note of its request, or deletes
// it and reports false if that has been answered. Call it before Serve.
func (c *Conn) AdoptNote(unique uint64, note handover.Record) bool {
	r := c.requests.get(unique)
	if r == nil {
		c.memory.Delete(&note)
		return false
	}
	r.note = note
	return true
}

// nextRedone returns the next request that the last daemon left, or nil.
func (c *Conn) nextRedone() *request {
	c.mu.Lock()
	for ; len(c.redo) > 0 && c.redo[0].isRefused(); c.redo = c.redo[1:] {
		_ = c.reply(c.redo[0].unique, unix.EIO) // its caller may have gone
		c.handler.Answered(HeaderOf(c.redo[0].in))
		c.forget(c.redo[0])
	}
	redo := c.redo
	if len(redo) > 0 {
		c.redo = redo[1:]
		c.noteUnsettled(HeaderOf(redo[0].in))
	} else {
		c.redo = nil
	}
	c.mu.Unlock()
	if len(redo) > 0 {
		redo[0].setWaiting(false)
		return redo[0]
	}
	if redo != nil {
		c.handler.CaughtUp()
	}
	return nil
}
