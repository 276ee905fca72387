package undo

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A session is one open of the control file. All opens share an inode, whose lock a write
// holds, so Write only starts the work, and Read waits for it.
type session struct {
	service *Service
	slot    *handover.Slot
	// answered is closed once output is set.
	answered chan struct{}

	mu     sync.Mutex
	input  jsonl.Decoder[ctl.UndoRequest]
	cancel context.CancelFunc
	output []byte
	// kept is what slot has for a successor, and answer has output.
	kept   sessionRecord
	answer handover.Record
	// paused is an inherited request that is yet to go on.
	paused *request
}

// Open starts a session, or resumes one.
func (s *Service) Open(call vfile.Call) (vfile.File, error) {
	opened := &session{service: s, slot: vfile.SlotOf(call), answered: make(chan struct{}), input: jsonl.Decoder[ctl.UndoRequest]{Limit: ctl.MaxMessage}}
	return opened, opened.resume()
}

func (*session) Stream() {}

func (s *session) Write(call vfile.Call, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A request changes a dataset only after it has had s.mu, and so after its record.
	err := s.input.Feed(p, func(asked ctl.UndoRequest) (err error) {
		if s.kept.Asked != nil {
			return unix.EBUSY
		}
		c := call.Caller()
		r := &request{Service: s.service, UndoRequest: asked, session: s, user: c.User(), party: s.service.Locks.Describe(c)}
		s.cancel, err = s.service.start(r)
		if err == nil {
			s.kept.Asked, s.kept.User, s.kept.Party = jsonl.Line(asked), r.user, r.party
		}
		return err
	})
	s.kept.Unfinished = s.input.Unfinished
	if err == nil {
		vfile.Commit(call, nil, s.slot.Put(&s.kept))
	} else {
		s.slot.Save(&s.kept)
	}
	return err
}

func (s *session) reply(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output = line
	s.slot.Memory().Save(&s.answer, answerRecord{s.slot.ID(), line})
	close(s.answered)
}

func (s *session) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	s.mu.Lock()
	err := s.goOn()
	started := s.cancel != nil
	s.mu.Unlock()
	if !started { // so that 'cat .ctl/*' does not hang
		return 0, err
	}
	if err := call.Wait(s.answered); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := copy(p, s.output[s.kept.Read:])
	s.kept.Read += n
	vfile.Commit(call, p[:n], s.slot.Put(&s.kept))
	return n, nil
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.goOn() // only a daemon that stops refuses, and recovery then ends it
	if s.cancel != nil {
		s.cancel()
	}
	s.slot.Memory().Commit(s.slot.Remove(), handover.Remove(&s.answer))
}
