package ctlserver

import (
	"bytes"
	"sync"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// messageStep is the unit in which a long message is charged.
const messageStep = 16 << 10

// A messageTree has streams that take lines of JSON, and keep what those say until
// they are closed. So each open counts for the longest line written to it.
type messageTree struct {
	vfile.Tree
	memory *shares
}

func (t messageTree) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	file, err := t.Tree.Open(call, path, flags)
	stream, ok := file.(vfile.Stream)
	if !ok || err != nil {
		return file, err
	}
	s := &messageStream{plainStream: stream, memory: t.memory, uid: call.Caller().UID, slot: vfile.SlotOf(call)}
	for range t.memory.inherited[s.slot.ID()] {
		_ = s.addStep(true) // it cannot be refused
	}
	return s, nil
}

type messageStream struct {
	plainStream
	memory *shares
	uid    uint32
	slot   *handover.Slot

	mu sync.Mutex
	// line is the length so far of the line being written.
	line int
	// refunds has one for each messageStep.
	refunds []func()
	record  handover.Record
}

func (s *messageStream) Write(call vfile.Call, p []byte) error {
	if err := s.charge(p); err != nil {
		return err
	}
	return s.plainStream.Write(call, p)
}

// charge never refuses a short message, so that a job can always be ended.
func (s *messageStream) charge(p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for part := range bytes.Lines(p) {
		for s.line+len(part) > (len(s.refunds)+1)*messageStep {
			if err := s.addStep(false); err != nil {
				return err
			}
		}
		s.line += len(part)
		if part[len(part)-1] == '\n' {
			s.line = 0
		}
	}
	return nil
}

func (s *messageStream) addStep(resumed bool) error {
	refund, err := s.memory.charge(s.uid, messageStep, resumed)
	if err != nil {
		return err
	}
	s.refunds = append(s.refunds, refund)
	s.slot.Memory().Save(&s.record, chargeRecord{s.slot.ID(), len(s.refunds)})
	return nil
}

func (s *messageStream) Close() {
	s.plainStream.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slot.Memory().Delete(&s.record)
	for _, refund := range s.refunds {
		refund()
	}
}
