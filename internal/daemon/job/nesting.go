package job

import (
	"slices"
	"syscall"
	"time"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
)

// An anchor is the process that a job's members descend from.
type anchor struct {
	process proc.ID
	mark    uint64
	// strangers are the children that the process had before its command began.
	strangers []proc.ID
	// children are its others, as of its last census.
	children []proc.ID
}

// nest records which jobs the client is a member of.
func (j *job) nest() {
	var lineage []proc.ID
	if client := j.party.Process(); j.spec.Deferred {
		lineage = j.m.lineages.Of(client)
	} else {
		lineage = proc.Lineage(client.PID)
	}
	j.m.mu.Lock()
	defer j.m.mu.Unlock()
	j.outer = j.m.anchors.Around(lineage[min(1, len(lineage)):])
	j.parent, j.parentID = innermost(j.outer)
}

// admit makes a process and its descendants the members of a granted job.
func (m *Manager) admit(s *session, hold *locks.Hold, process proc.ID, mark uint64) {
	if process.PID != 0 { // or it is in a pid namespace that the daemon cannot see
		hold.Admit(process)
	}
	var strangers []proc.ID
	if s.spec.HasChildren {
		strangers = process.Children()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.anchor = anchor{process: process, mark: mark, strangers: strangers}
	if _, live := m.sessions[s]; live {
		m.anchors.Add(process, s)
	}
}

// census notes the children of a job's anchor, while parent links still show them.
func (m *Manager) census(s *session) {
	m.mu.Lock()
	a := s.anchor
	m.mu.Unlock()
	children := slices.DeleteFunc(a.process.Children(), func(child proc.ID) bool { return slices.Contains(a.strangers, child) })
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(children) == 0 { // a dying anchor shows none, though they live
		return
	}
	s.anchor.children = children
	for _, job := range append(s.enclosing(), s) {
		signal(job.counted)
	}
}

// keepCensus records the census for a successor.
func (s *session) keepCensus() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wantsCensus = len(s.censusDue) > 0
	s.m.Memory.Commit(s.conversation())
}

// exitPatience is how long an anchor that has closed its files may take to die.
const exitPatience = time.Second

// awaitAnchor lets a dying anchor finish before its members are stopped. If its death
// orphaned a process group with a stopped member, Linux would hang up the strangers too.
func (m *Manager) awaitAnchor(s *session) {
	m.mu.Lock()
	a := s.anchor
	m.mu.Unlock()
	for start := time.Now(); len(a.strangers) > 0 && a.process.Alive() && time.Since(start) < exitPatience; {
		time.Sleep(time.Millisecond)
	}
}

// members returns how to find the processes of a job. Those of the jobs nested
// in it bear other marks, and may have lost the parents that led to them.
func (m *Manager) members(s *session) proc.Members {
	m.mu.Lock()
	defer m.mu.Unlock()
	members := proc.Members{UID: s.party.UID}
	for _, job := range append(m.nested(s), s) {
		members.Marks = append(members.Marks, job.anchor.mark)
		members.Known = append(members.Known, job.anchor.children...)
	}
	return members
}

// nested returns the jobs inside s, at any depth. The caller has m.mu.
func (m *Manager) nested(s *session) (inner []*session) {
	for other := range m.sessions {
		if slices.Contains(other.outer, s) {
			inner = append(inner, other)
		}
	}
	return inner
}

// endSteps ends steps that have DDs, a transaction or a record, inside a job that has failed, and waits for them.
//
// A step whose client is dead is always ended, so that a restart finds its
// dispositions applied. A living one is ended if the job has dispositions too,
// since later it could restore what it had saved in mid-job.
func (m *Manager) endSteps(s *session, living bool) {
	m.mu.Lock()
	steps := m.nested(s)
	m.mu.Unlock()
	steps = slices.DeleteFunc(steps, func(step *session) bool {
		return len(step.spec.DDs) == 0 && step.spec.Atomic == nil && step.begun.Load() == nil || !living && !step.clientDead()
	})
	for _, step := range steps {
		step.abandon(fault.New(syscall.ECANCELED, "the job that encloses it has failed"))
	}
	for _, step := range steps {
		<-step.ended
	}
}

// clientDead reports whether the job is known to have no one left to end it.
func (s *session) clientDead() bool {
	client := s.party.Process()
	return !s.spec.Deferred && client.PID != 0 && !client.Alive()
}

// enclosing returns the jobs around s that have not ended, outermost first.
func (s *session) enclosing() (outer []*session) {
	for _, job := range slices.Backward(s.outer) {
		select {
		case <-job.ended:
		default:
			outer = append(outer, job)
		}
	}
	return outer
}
