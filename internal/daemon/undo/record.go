package undo

import (
	"context"
	"encoding/json"
	"errors"

	"dsfs/enq"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

// A successor completes an undo whose commit had begun. It rolls any other back, and
// serves its request from the start. So none is applied twice.

// A sessionRecord is a session.
type sessionRecord struct {
	Unfinished []byte
	// Asked is the request, as it was sent.
	Asked []byte
	User  store.User
	Party locks.Party
	Token enq.Token
	Txn   txn.Ref
	// Success is set just before the commit, and cleared if that fails.
	Success *success
	// Read is how much of the answer has been read.
	Read int
}

func (sessionRecord) RecordKind() handover.Kind { return "undo" }

// A success is what follows a commit.
type success struct {
	// Reply is a ctl.UndoReply, as it is sent.
	Reply []byte
	// Absent has the names that had no file.
	Absent []string
	// Job, if set, is the one whose run has been taken back, and Owner is its user.
	Job   string
	Owner uint32
}

// An answerRecord is apart from its session's, which changes at each read.
type answerRecord struct {
	Session uint64
	Line    []byte
}

func (answerRecord) RecordKind() handover.Kind { return "unda" }

// note changes the record of a request's session.
func (r *request) note(change func(*sessionRecord)) {
	s := r.session
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.kept)
	s.slot.Save(&s.kept)
}

// resume restores a session. Its request goes on at the next read, since nothing is served yet.
func (s *session) resume() error {
	if s.slot.Load(&s.kept) != nil {
		return nil //nolint:nilerr // nothing was written
	}
	s.input.Unfinished = s.kept.Unfinished
	if s.kept.Asked == nil {
		return nil
	}
	answers, err := s.service.inheritAnswers(s.slot.Memory())
	if left, found := answers[s.slot.ID()]; found {
		delete(answers, s.slot.ID())
		s.answer, s.output, s.cancel = left.Record, left.Value.Line, func() {}
		close(s.answered)
		return nil
	}
	r := &request{Service: s.service, session: s, user: s.kept.User, party: s.kept.Party, earlier: s.kept.Success}
	if err := errors.Join(err, json.Unmarshal(s.kept.Asked, &r.UndoRequest)); err != nil {
		return err
	}
	r.held = r.Locks.Resume(s.kept.Token)
	r.begun, _ = r.Journal.Resume(s.kept.Txn, txn.Options{Fence: r.held.Check}) // it may have ended, or never begun
	s.paused = r
	return nil
}

// inheritAnswers is called only during a takeover, which has one thread.
func (s *Service) inheritAnswers(m *handover.Memory) (map[uint64]handover.Inherited[answerRecord], error) {
	if s.answers == nil {
		s.answers = map[uint64]handover.Inherited[answerRecord]{}
	}
	all, err := handover.Load[answerRecord](m)
	for _, left := range all {
		s.answers[left.Value.Session] = left
	}
	return s.answers, err
}

// goOn starts an inherited request, if there is one. The caller has s.mu.
func (s *session) goOn() (err error) {
	if r := s.paused; r != nil {
		s.paused = nil
		s.cancel, err = s.service.start(r)
	}
	return err
}

// catchUp ends what the last daemon had begun. It returns the reply if the undo stands.
func (r *request) catchUp() []byte {
	stands := r.earlier != nil
	if t := r.begun; t != nil {
		if _, decided := t.Decided(); !decided {
			t.KeepNothing() // a version of what it had put back would pass for the latest
		}
		stands = r.end(t, r.held, context.Canceled) == nil
	}
	if !stands || r.earlier == nil {
		return nil
	}
	r.conclude(r.earlier)
	return r.earlier.Reply
}

func (r *request) conclude(done *success) {
	r.markAbsent(done.Absent)
	if done.Job != "" {
		_ = r.Versions.DropRun(done.Owner, done.Job) // its files have changed, so it could not be taken back twice
	}
}
