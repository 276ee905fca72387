// Package undo serves .ctl/undo: it lists and purges versions, puts them back, and takes
// back the last run of an atomic job. Each undo is one transaction, under OLD.
//
// The daemon makes the changes with its own rights, so permit.go first checks that the
// user could have made each of them.
//
// Locks: a session's mu comes before Service.mu, which is a leaf.
package undo

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

// Files is the mount, as an undo needs to know it.
type Files interface {
	// File returns what must be claimed to hold a dataset.
	File(name string) locks.File
	// SettleNames returns once the closes of these datasets have taken effect.
	SettleNames(names []string)
	// InUse reports whether a program on this host has a dataset open for writing.
	InUse(name string) bool
}

// A Service serves the undos of one mount.
type Service struct {
	Store    *store.Store
	Versions *versions.Store
	Journal  *txn.Journal
	Locks    *locks.Service
	Files    Files
	// Around runs each step of an undo, and makes the mount show the result.
	Around txn.Around
	Log    *slog.Logger

	running sync.WaitGroup
	// answers has the last daemon's, by session.
	answers map[uint64]handover.Inherited[answerRecord]

	mu      sync.Mutex
	stopped bool
	cancels map[*request]context.CancelFunc
}

// A request is an UndoRequest that is being served. Its context ends if the client goes.
type request struct {
	*Service
	ctl.UndoRequest
	ctx     context.Context
	user    store.User
	party   locks.Party
	names   []string
	session *session
	// These are what the last daemon had of it. Any may be nil.
	held    *locks.Hold
	begun   *txn.Txn
	earlier *success
}

// Wait implements locks.Waiter.
func (r *request) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

// answer returns the line of the reply.
func (r *request) answer() []byte {
	defer r.releaseInherited()
	if line := r.catchUp(); line != nil {
		return line
	}
	reply, err := r.serve()
	reply.Error = fault.From(err)
	return jsonl.Line(reply)
}

func (r *request) releaseInherited() {
	if r.held != nil {
		r.held.Release()
		r.held = nil
	}
}

func (r *request) serve() (reply ctl.UndoReply, err error) {
	for _, name := range r.Names {
		if err := dataset.CheckName(string(name)); err != nil {
			return reply, err
		}
		r.names = append(r.names, string(name))
	}
	r.Files.SettleNames(r.names)
	switch r.Action {
	case ctl.ListVersions:
		reply.Versions, err = r.list()
	case ctl.PurgeVersions:
		reply.Versions, err = r.purge()
	case ctl.UndoFiles:
		reply.Changes, err = r.undoFiles()
	case ctl.UndoJob:
		reply, err = r.undoJob()
	default:
		err = refuse(unix.EINVAL, string(r.Action), "is not an action")
	}
	return reply, err
}

// refuse returns an error about a dataset or a job.
func refuse(errno unix.Errno, name, why string) error {
	return fault.New(errno, ctl.Quote(name)+" "+why)
}

// start serves a request in the background. It returns what cancels that.
func (s *Service) start(r *request) (context.CancelFunc, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, unix.ENOTCONN
	}
	if s.cancels == nil {
		s.cancels = map[*request]context.CancelFunc{}
	}
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithCancel(context.Background())
	s.cancels[r] = cancel
	s.running.Go(func() {
		r.session.reply(r.answer())
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.cancels, r)
	})
	return cancel, nil
}

// Stop ends the undos in progress, each with all or nothing done.
func (s *Service) Stop() {
	s.mu.Lock()
	s.stopped = true
	for _, cancel := range s.cancels {
		cancel()
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Service) stopping() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}
