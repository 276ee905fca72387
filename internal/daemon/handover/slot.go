package handover

import (
	"errors"

	"github.com/fxamacker/cbor/v2"
)

// A Slot is a record for the state of one open file, whatever type that has. The nil
// Slot keeps nothing.
type Slot struct {
	memory *Memory
	id     uint64
	record Record
	// resumed is set if the open is the last daemon's, and left is what that saved, if anything.
	resumed bool
	left    leftSlot
}

type savedSlot struct {
	ID    uint64
	Kind  Kind
	State Value
}

type leftSlot struct {
	ID    uint64
	Kind  Kind
	State cbor.RawMessage
}

func (savedSlot) RecordKind() Kind { return "slot" }
func (leftSlot) RecordKind() Kind  { return "slot" }

// NewSlot returns the slot of a new open.
func (m *Memory) NewSlot(id uint64) *Slot {
	if m == nil {
		return nil
	}
	return &Slot{memory: m, id: id}
}

// ResumeSlots returns the slots of some opens of the last daemon, and deletes all others.
func (m *Memory) ResumeSlots(ids []uint64) (map[uint64]*Slot, error) {
	slots := map[uint64]*Slot{}
	for _, id := range ids {
		slots[id] = &Slot{memory: m, id: id, resumed: true}
	}
	all, err := Load[leftSlot](m)
	for _, left := range all {
		if s := slots[left.Value.ID]; s != nil {
			s.record, s.left = left.Record, left.Value
		} else {
			m.Delete(&left.Record)
		}
	}
	return slots, err
}

// ID tells the open from all others of the mount, under any daemon. It is 0 for the nil Slot.
func (s *Slot) ID() uint64 {
	if s == nil {
		return 0
	}
	return s.id
}

// Resumed reports whether the open was made under an earlier daemon.
func (s *Slot) Resumed() bool { return s != nil && s.resumed }

// Memory returns where the slot is kept, or nil.
func (s *Slot) Memory() *Memory {
	if s == nil {
		return nil
	}
	return s.memory
}

// ErrNoState means that an open of the last daemon has no state, or none any more.
var ErrNoState = errors.New("the last daemon left nothing of this open")

// Load reads what the last daemon saved into the value that state points to.
func (s *Slot) Load(state Value) error {
	if s == nil || s.left.Kind != state.RecordKind() {
		return ErrNoState
	}
	return decoding().Unmarshal(s.left.State, state)
}

// Put gives the slot a state.
func (s *Slot) Put(state Value) Change {
	if s == nil {
		return Change{}
	}
	return Put(&s.record, savedSlot{s.id, state.RecordKind(), state})
}

// Save commits one Put.
func (s *Slot) Save(state Value) { s.Memory().Commit(s.Put(state)) }

// Remove deletes the state for good.
func (s *Slot) Remove() Change {
	if s == nil {
		return Change{}
	}
	return Remove(&s.record)
}

// Delete commits one Remove.
func (s *Slot) Delete() { s.Memory().Commit(s.Remove()) }
