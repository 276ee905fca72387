package handover

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// A Kind names a type of record, in exactly four bytes.
type Kind string

func (k Kind) code() [4]byte { return [4]byte([]byte(k)) }

// A Value is the content of a record: a struct whose exported fields are kept.
type Value interface{ RecordKind() Kind }

// A Record is where a value is kept. The zero Record has none yet. Its owner orders
// the changes to it, and must not copy it while it is in use.
type Record struct{ cell uint32 }

// deleted is the cell of a Record that takes no more values.
const deleted = math.MaxUint32

// A Change is a part of a commit. The zero Change does nothing.
type Change struct {
	record *Record
	kind   Kind
	value  Value
	data   []byte
	remove bool
}

// Put gives a record a value. It does nothing once the record has been deleted.
func Put(r *Record, v Value) Change { return Change{record: r, kind: v.RecordKind(), value: v} }

// PutBytes is Put for content that needs no encoding.
func PutBytes(r *Record, kind Kind, data []byte) Change {
	return Change{record: r, kind: kind, data: data}
}

// Remove deletes a record for good. To use it again, give it the zero Record.
func Remove(r *Record) Change { return Change{record: r, remove: true} }

// Save commits one Put.
func (m *Memory) Save(r *Record, v Value) {
	if m != nil {
		m.Commit(Put(r, v))
	}
}

// Delete commits one Remove.
func (m *Memory) Delete(r *Record) { m.Commit(Remove(r)) }

// Names need not be UTF-8, so strings are kept as bytes.
var (
	encoding = sync.OnceValue(func() cbor.UserBufferEncMode {
		mode, _ := cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano}.UserBufferEncMode() // the options are valid
		return mode
	})
	decoding = sync.OnceValue(func() cbor.DecMode {
		mode, _ := cbor.DecOptions{ // the options are valid
			ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
			ByteStringToTime: cbor.ByteStringToTimeAllowed, UTF8: cbor.UTF8DecodeInvalid,
			FieldNameMatching: cbor.FieldNameMatchingCaseSensitive, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
		}.DecMode()
		return mode
	})
	buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// Marshal encodes a value as a record would have it. It serves a type's own MarshalCBOR.
func Marshal(v Value) ([]byte, error) { return encoding().Marshal(v) }

// Unmarshal undoes Marshal, into the value that v points to.
func Unmarshal(data []byte, v Value) error { return decoding().Unmarshal(data, v) }

// Commit makes changes to different records, all or none.
func (m *Memory) Commit(changes ...Change) {
	if m == nil {
		return
	}
	var buffer *bytes.Buffer
	for i, c := range changes {
		if c.value == nil {
			continue
		}
		if buffer == nil {
			buffer = buffers.Get().(*bytes.Buffer)
			buffer.Reset()
		}
		start := buffer.Len()
		if err := encoding().MarshalToBuffer(c.value, buffer); err != nil {
			panic(fmt.Sprintf("a %s record cannot be encoded: %v", c.kind, err)) // only a wrong type can cause it
		}
		changes[i].data = buffer.Bytes()[start:]
	}
	m.apply(changes)
	if buffer != nil && buffer.Cap() <= spareCell {
		buffers.Put(buffer)
	}
}

func (m *Memory) apply(changes []Change) {
	var room [8]uint32
	ended := room[:0]
	m.mu.Lock()
	defer m.mu.Unlock()
	commit := m.header.committed.Load() + 1
	for _, c := range changes {
		if c.record == nil || c.record.cell == deleted {
			continue
		}
		if old := c.record.cell; old != 0 {
			m.cell(old).died.Store(commit)
			ended = append(ended, old)
		}
		c.record.cell = deleted
		if c.remove {
			continue
		}
		c.record.cell = m.allocate(c.kind, len(c.data))
		if at := c.record.cell; at != 0 {
			copy(m.content(at), c.data)
			m.cell(at).born.Store(commit)
		}
	}
	m.step()
	m.header.committed.Store(commit)
	m.step()
	for _, at := range ended {
		m.release(at)
	}
}

func (m *Memory) step() {
	if m.OnStep != nil {
		m.OnStep()
	}
}

// Inherited is a record that the last daemon left. Keep Record to change it, or delete it.
type Inherited[V Value] struct {
	Record Record
	Value  V
}

// Load returns the records of V's kind that the last daemon left, in the order in which
// they were last saved. A second call returns none.
func Load[V Value](m *Memory) ([]Inherited[V], error) {
	var zero V
	raw := m.LoadBytes(zero.RecordKind())
	all := make([]Inherited[V], len(raw))
	for i, r := range raw {
		all[i].Record = r.Record
		if err := decoding().Unmarshal(r.Data, &all[i].Value); err != nil {
			return nil, fmt.Errorf("a %s record of the last daemon cannot be read: %w", zero.RecordKind(), err)
		}
	}
	return all, nil
}

// InheritedBytes is a record that PutBytes made. Data is valid until the record changes.
type InheritedBytes struct {
	Record Record
	Data   []byte
}

// LoadBytes is Load for the records that PutBytes or Buffer made.
func (m *Memory) LoadBytes(kind Kind) []InheritedBytes {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	cells := m.inherited[kind]
	delete(m.inherited, kind)
	slices.SortFunc(cells, func(a, b uint32) int { return cmp.Compare(m.cell(a).born.Load(), m.cell(b).born.Load()) })
	all := make([]InheritedBytes, len(cells))
	for i, at := range cells {
		all[i] = InheritedBytes{Record{at}, m.content(at)}
	}
	return all
}

// Buffer gives a new record zeros that its owner changes in place. Their pages are
// present, so the kernel can copy into them even for a process that has been killed.
func (m *Memory) Buffer(r *Record, kind Kind, size int) []byte {
	zeros := make([]byte, size)
	m.Commit(PutBytes(r, kind, zeros))
	if shared := m.Bytes(r); shared != nil {
		return shared
	}
	return zeros
}

// Bytes returns a record's content, to be changed in place, or nil if it has none.
func (m *Memory) Bytes(r *Record) []byte {
	if m == nil || r.cell == 0 || r.cell == deleted {
		return nil
	}
	return m.content(r.cell)
}
