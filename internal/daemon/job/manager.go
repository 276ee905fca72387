// Package job is the daemon's side of .ctl/job: it takes each job from its
// request, through its holds, to its end. It runs no command.
//
// Lock order: session.mu, then Manager.mu. Neither is held across a call to the
// store. restartable.mu is, and is never held together with them; that of a step
// comes before that of its job. pins.mu comes last. The exception is
// a batch, which holds its own session.mu, and then batch.mu, as it takes a hold.
//
// A job outlives its daemon. A message is recorded with the write that brings it, a reply
// with the phase that it tells of, and the work of each phase can be repeated.
package job

import (
	"context"
	"log/slog"
	"sync"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
)

// Files is the mount, which must hear of the changes that jobs make.
type Files interface {
	// File returns what must be claimed to hold a dataset.
	File(name string) locks.File
	// SettleFiles returns once the closes of control files, and of these inodes,
	// have taken effect.
	SettleFiles(inodes []uint64)
	// AwaitWrites returns once the whole-file writes to these datasets, or beneath
	// them, whose writers have closed or died are committed or undone.
	AwaitWrites(names []string)
	// CheckComplete fails if a dataset is a file that a crashed writer left incomplete.
	CheckComplete(name string) error
	// FreshWrite returns what makes a whole write fail, if one has emptied or created a
	// dataset and has written nothing yet. Otherwise it returns nil.
	FreshWrite(name string) (fail func(reason string))
	// OpenWrite is FreshWrite for a write that may have written by now.
	OpenWrite(name string) (fail func(reason string))
	// Unsettle makes each stat of a dataset that has become provisional reach the daemon.
	Unsettle(name string)
	// Undoing is the txn.Around that shows each step of a rollback.
	Undoing(r txn.Record, step func() error) error
	// Publish names a temporary file, unless check fails at the last moment. It
	// succeeds if the file has that name already.
	Publish(u store.User, p ctl.Publish, check func() error) error
}

// A Manager serves the jobs of one mount.
type Manager struct {
	Locks *locks.Service
	Store *store.Store
	// Dispose readies and disposes of the datasets of DDs.
	Dispose *dispose.Manager
	Files   Files
	Log     *slog.Logger
	// Versions keeps what a restart takes back.
	Versions *versions.Store
	// RecordRun, which may be nil, is told what a named atomic job has committed.
	RecordRun func(uid uint32, job string, records []txn.Record)
	// History and Activity may be nil.
	History  *history.Log
	Activity *activity.Tracker
	// Memory, which may be nil, keeps the jobs for a successor. Resume fills Atomic.
	Memory *handover.Memory
	Atomic *atomicjob.Estate

	running sync.WaitGroup
	// lineages serves the runners and workers of queues, which ask for each item.
	lineages proc.Lineages

	mu       sync.Mutex
	stopped  bool
	sessions map[*session]struct{}
	anchors  proc.Anchors[*session]
	// paused is closed by Proceed. Until then, unopened has the resumed sessions by their
	// files, and damaged the jobs that have a record that cannot be read.
	paused   chan struct{}
	unopened map[uint64]*session
	damaged  []string
}

var errStopped = fault.New(syscall.ENOTCONN, "the dsfs daemon is stopping; run 'dsfs mount' again")

// Open starts the session of one job.
func (m *Manager) Open(call vfile.Call) vfile.Stream { return m.open(call, nil) }

func (m *Manager) open(call vfile.Call, b *batch) *session {
	var s *session
	slot := vfile.SlotOf(call)
	if slot.Resumed() {
		s = m.reopen(slot)
	}
	if s == nil {
		s = m.newSession()
		s.batch, s.file = b, slot.ID()
	}
	s.slot = slot
	return s
}

func (m *Manager) newSession() *session {
	s := &session{
		m: m, id: newID(), inbox: make(chan ctl.Message, 2), stepped: make(chan struct{}), ended: make(chan struct{}),
		news: make(chan struct{}, 1), censusDue: make(chan struct{}, 1), counted: make(chan struct{}, 1),
	}
	s.pinned.of = s
	s.input.Limit = ctl.MaxMessage
	s.life, s.abandon = context.WithCancelCause(context.Background())
	s.start, s.withdraw = context.WithCancel(s.life)
	return s
}

func (m *Manager) begin(j *job) error {
	s := j.session
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return errStopped
	}
	if m.sessions == nil {
		m.sessions = map[*session]struct{}{}
	}
	m.sessions[s] = struct{}{}
	paused := m.paused
	m.running.Go(func() {
		if j.resumed {
			<-paused
		}
		j.run()
		j.forget()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.sessions, s)
		m.anchors.Remove(s.anchor.process, s)
		close(s.ended)
	})
	return nil
}

// Stop ends every job abnormally, and returns once their processes are dead and
// their holds released.
func (m *Manager) Stop() {
	m.Proceed()
	m.mu.Lock()
	m.stopped = true
	for s := range m.sessions {
		s.abandon(errStopped)
	}
	m.mu.Unlock()
	m.running.Wait()
}

func (m *Manager) stopping() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopped
}
