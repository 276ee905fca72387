package undo

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/vfile"
)

// A session is one open of the control file. All opens share an inode, whose lock a write
// holds, so Write only starts the work, and Read waits for it.
type session struct {
	service *Service
	// answered is closed once output is set.
	answered chan struct{}

	mu     sync.Mutex
	input  jsonl.Decoder[ctl.UndoRequest]
	cancel context.CancelFunc
	output []byte
}

// Open starts a session.
func (s *Service) Open() vfile.Stream {
	return &session{service: s, answered: make(chan struct{}), input: jsonl.Decoder[ctl.UndoRequest]{Limit: ctl.MaxMessage}}
}

func (*session) Stream() {}

func (s *session) Write(call vfile.Call, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.input.Feed(p, func(asked ctl.UndoRequest) (err error) {
		if s.cancel != nil {
			return unix.EBUSY
		}
		s.cancel, err = s.service.start(call.Caller(), asked, s.answer)
		return err
	})
}

func (s *session) answer(reply ctl.UndoReply) {
	line := jsonl.Line(reply)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output = line
	close(s.answered)
}

func (s *session) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	s.mu.Lock()
	started := s.cancel != nil
	s.mu.Unlock()
	if !started { // so that 'cat .ctl/*' does not hang
		return 0, nil
	}
	if err := call.Wait(s.answered); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := copy(p, s.output)
	s.output = s.output[n:]
	return n, nil
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel != nil {
		s.cancel()
	}
}
