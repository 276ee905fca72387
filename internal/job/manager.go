// Package job is the daemon's side of .ctl/job: it takes each job from its
// request, through its holds, to its end. It runs no command.
package job

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"syscall"

	"dsfs/dataset"
	"dsfs/internal/ctl"
	"dsfs/internal/fault"
	"dsfs/internal/locks"
	"dsfs/internal/proc"
	"dsfs/internal/vfile"
)

// Files is the mount, which must hear of the changes that jobs make.
type Files interface {
	// File returns what must be claimed to hold a dataset.
	File(name string) locks.File
	// Publish names a temporary file, unless check fails at the last moment.
	Publish(u dataset.User, inode uint64, name string, inPlace bool, check func() error) error
}

// A Manager serves the jobs of one mount.
type Manager struct {
	Locks *locks.Service
	Store *dataset.Store
	Files Files
	Log   *slog.Logger

	running sync.WaitGroup
	// workers adopt one job after another.
	workers proc.Lineages

	mu       sync.Mutex
	stopped  bool
	sessions map[*session]struct{}
}

var errStopped = fault.New(syscall.ENOTCONN, "the dsfs daemon is stopping; run 'dsfs mount' again")

// Open starts the session of one job.
func (m *Manager) Open() vfile.Stream {
	s := &session{m: m, inbox: make(chan ctl.Message, 1), news: make(chan struct{}, 1), ended: make(chan struct{})}
	s.life, s.abandon = context.WithCancelCause(context.Background())
	s.start, s.withdraw = context.WithCancel(s.life)
	return s
}

func (m *Manager) begin(s *session, spec *ctl.JobSpec, u dataset.User) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return errStopped
	}
	if m.sessions == nil {
		m.sessions = map[*session]struct{}{}
	}
	m.sessions[s] = struct{}{}
	m.running.Go(func() {
		(&job{session: s, spec: spec, user: u}).run()
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.sessions, s)
		close(s.ended)
	})
	return nil
}

// Stop ends every job abnormally, and returns once their processes are dead and
// their holds released.
func (m *Manager) Stop() {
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

// An anchor is the process that a job's members descend from.
type anchor struct {
	// lineage is that process and its ancestors.
	lineage []proc.ID
	mark    uint64
	uid     uint32
	// views has the groups whose generations the job has fixed.
	views map[string]view
}

func (m *Manager) setAnchor(s *session, a anchor) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.anchor = a
}

func (m *Manager) setOrigin(s *session, lineage []proc.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.origin = lineage
}

// kill ends the members of a job. Those of the jobs nested in it bear other
// marks, and may have lost the parents that led to them.
func (m *Manager) kill(s *session, spare ...proc.ID) {
	m.mu.Lock()
	own := s.anchor
	marks := []uint64{own.mark}
	for other := range m.sessions {
		if other != s && len(own.lineage) > 0 && slices.Index(other.anchor.lineage, own.lineage[0]) > 0 {
			marks = append(marks, other.anchor.mark)
		}
	}
	m.mu.Unlock()
	for _, mark := range marks {
		proc.KillMarked(mark, own.uid, spare...)
	}
}
