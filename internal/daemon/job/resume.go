package job

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/history"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

var errNotResumed = fault.New(syscall.EIO, "the dsfs daemon was replaced, and its successor could not go on with the job; the daemon's log says why")

// A recordOfJob is a pointer to one of a job's records.
type recordOfJob[V any] interface {
	*V
	handover.Value
	job() string
}

// leftovers has the last daemon's records of one kind, by job.
type leftovers[V handover.Value] map[string]*handover.Inherited[V]

// load returns those of a kind. One that is damaged costs only its job.
func load[V handover.Value, P recordOfJob[V]](m *Manager) leftovers[V] {
	all, kind := leftovers[V]{}, (*new(V)).RecordKind()
	for _, raw := range m.Memory.LoadBytes(kind) {
		r := &handover.Inherited[V]{Record: raw.Record}
		if err := handover.Unmarshal(raw.Data, P(&r.Value)); err != nil {
			m.Log.Error("a record of a job cannot be read", "kind", kind, "error", err)
			m.Memory.Delete(&r.Record)
			m.damaged = append(m.damaged, P(&r.Value).job())
			continue
		}
		all[P(&r.Value).job()] = r
	}
	return all
}

// take returns a job's record or nil, and says where it is kept.
func (l leftovers[V]) take(id string, at *handover.Record) *V {
	r := l[id]
	if r == nil {
		return nil
	}
	delete(l, id)
	*at = r.Record
	return &r.Value
}

func (l leftovers[V]) discard(m *handover.Memory) {
	for _, r := range l {
		m.Delete(&r.Record)
	}
}

// An inheritance is what Resume works from.
type inheritance struct {
	sessions    leftovers[sessionRecord]
	starts      leftovers[startRecord]
	progress    leftovers[progressRecord]
	allocations leftovers[allocationRecord]
	pins        leftovers[pinsRecord]
	runs        leftovers[runRecord]
	// jobs has those that have been restored so far.
	jobs map[string]*job
}

// Resume restores the last daemon's jobs, with their holds and transactions. They stand
// still until Proceed, which must follow once the open files are back.
func (m *Manager) Resume() error {
	if err := m.Atomic.Inherit(m.Memory); err != nil {
		return err
	}
	left := &inheritance{
		load[sessionRecord](m), load[startRecord](m), load[progressRecord](m), load[allocationRecord](m), load[pinsRecord](m), load[runRecord](m),
		map[string]*job{},
	}
	m.paused, m.unopened = make(chan struct{}), map[uint64]*session{}
	submitted := func(id string) (t time.Time) {
		if start := left.starts[id]; start != nil {
			t = start.Value.Submitted
		}
		return t
	}
	// A job comes before its steps.
	ids := slices.SortedFunc(maps.Keys(left.sessions), func(a, b string) int {
		return cmp.Or(cmp.Compare(left.depth(a), left.depth(b)), submitted(a).Compare(submitted(b)))
	})
	var again []string
	for _, id := range ids {
		if j := m.resumeSession(id, left); j != nil && j.phase == allocating {
			again = append(again, id)
		}
	}
	m.Dispose.PassOver(again)
	left.starts.discard(m.Memory)
	left.progress.discard(m.Memory)
	left.allocations.discard(m.Memory)
	left.pins.discard(m.Memory)
	left.runs.discard(m.Memory)
	return nil
}

// depth returns how many jobs are around one.
func (left *inheritance) depth(id string) (n int) {
	if p := left.progress[id]; p != nil {
		for _, outer := range p.Value.Outer {
			n = max(n, left.depth(outer)+1)
		}
	}
	return n
}

// Proceed lets the jobs that Resume has restored go on. Those whose files were not opened
// again have been closed.
func (m *Manager) Proceed() {
	m.mu.Lock()
	paused, closed := m.paused, m.unopened
	m.paused, m.unopened = nil, nil
	m.mu.Unlock()
	if paused == nil {
		return
	}
	m.Dispose.PassOver(nil)
	m.Atomic.Settle()
	m.Activity.Settle()
	for _, s := range closed {
		s.Close()
	}
	close(paused)
}

// reopen returns the session of an open of the last daemon, or nil if it had none.
func (m *Manager) reopen(slot *handover.Slot) *session {
	m.mu.Lock()
	s := m.unopened[slot.ID()]
	delete(m.unopened, slot.ID())
	m.mu.Unlock()
	if (s == nil || !s.started) && slot.Load(new(slotRecord)) == nil {
		s = cmp.Or(s, m.newSession())
		s.started, s.finished = true, true
		s.output = jsonl.Line(ctl.Reply{State: ctl.Lost, Error: fault.From(errNotResumed)})
	}
	return s
}

func (m *Manager) resumeSession(id string, left *inheritance) *job {
	s := m.newSession()
	r := left.sessions.take(id, &s.records.session)
	s.id, s.file, s.output, s.pending, s.wantsCensus = id, r.File, r.Output, r.Pending, r.CensusDue
	s.anchor = anchor{process: r.Anchor, mark: r.Mark, strangers: r.Strangers, children: r.Children}
	if r.Batch {
		s.batch = newBatch()
	}
	s.input.Unfinished = r.Input
	m.unopened[r.File] = s
	var first ctl.Message
	start := left.starts.take(id, &s.records.start)
	if start == nil || json.Unmarshal(start.Message, &first) != nil || first.Start == nil {
		return nil
	}
	s.started, s.spec, s.party = true, first.Start, start.Party
	j := &job{session: s, user: start.User, submitted: start.Submitted, resumed: true}
	if err := cmp.Or(j.resume(left, r.Adopted), j.resumeInbox()); err != nil {
		m.Log.Error("a job cannot go on under this daemon, so it ends abnormally", "job", j.name(), "uid", j.user.UID, "error", err)
		j.forsaken = true
		m.Atomic.Lose(id)
	}
	left.jobs[id] = j
	_ = m.begin(j) // nothing has stopped the manager yet
	if j.phase >= running && j.phase <= disposing && s.anchor.process.PID != 0 {
		m.mu.Lock()
		m.anchors.Add(s.anchor.process, s)
		m.mu.Unlock()
	}
	return j
}

func (j *job) resumeInbox() error {
	if j.wantsCensus {
		signal(j.censusDue)
	}
	for _, line := range j.pending[:min(len(j.pending), cap(j.inbox))] {
		var m ctl.Message
		if err := json.Unmarshal(line, &m); err != nil {
			return err
		}
		j.deliver(m)
	}
	return nil
}

// resume restores all that other jobs, open files and redone calls may ask of the job.
func (j *job) resume(left *inheritance, adopted bool) error {
	p := cmp.Or(left.progress.take(j.id, &j.records.progress), new(progressRecord))
	allocation := left.allocations.take(j.id, &j.records.allocation)
	j.restore(p, left)
	if slices.Contains(j.m.damaged, j.id) || p.Journalled && allocation == nil {
		return errors.New("one of its records is damaged")
	}
	if err := j.resumeRun(left, p.Runs); err != nil {
		return err
	}
	j.hold = j.m.Locks.Resume(p.Token)
	switch {
	case j.hold != nil:
		j.lease = j.hold.Lease()
	case j.phase == asking && j.m.Locks.Reserve(p.Token):
		j.resumes = p.Token
	case j.phase == allocating && j.spec.Test: // it gives up its hold before it answers
		j.phase = asking
	case j.phase >= allocating && j.phase <= disposing && !j.spec.Test && !j.granted.IsZero():
		return errors.New("its enqueues are gone")
	}
	if j.announced && j.phase <= disposing {
		j.activity = j.m.Activity.Begin(j.party.Process(), j.entry())
	}
	if allocation != nil && j.hold != nil {
		if err := j.resumeAllocation(allocation, p.CutShort); err != nil {
			return err
		}
	}
	for name, token := range p.Aside {
		if hold := j.m.Locks.Resume(token); hold != nil {
			j.batch.aside[name] = hold
		}
	}
	if j.phase == running && j.spec.Deferred {
		j.adoptable = j.hold
		if adopted {
			j.adoptable, j.adopted = nil, j.hold
		}
		j.batch.lend(j)
	}
	return nil
}

// restore undoes job.progress, as far as that has plain values.
func (j *job) restore(p *progressRecord, left *inheritance) {
	j.phase, j.parent, j.parentID, j.datasets, j.exclusive = p.Phase, p.Parent, p.ParentID, p.Datasets, p.Exclusive
	j.blockers, j.notes, j.waited, j.announced, j.verdict = p.Blockers, p.Notes, p.Waited, p.Announced, p.Verdict
	j.within, j.views = j.m.Atomic.Running(p.Within), map[string]view{}
	if p.Granted != 0 {
		j.granted = time.Unix(0, p.Granted)
	}
	for name, v := range p.Views {
		v.Name = name
		j.views[name] = v
	}
	if pins := left.pins.take(j.id, &j.pinned.record); pins != nil {
		j.pinned.groups = pins.Groups
		for name, f := range pins.Groups {
			f.Name = name
			j.pinned.groups[name] = f
		}
	}
	for _, id := range p.Outer {
		outer := left.jobs[id]
		if outer == nil {
			continue
		}
		j.outer = append(j.outer, outer.session)
		if r := outer.running.Load(); r != nil && r.attempts[j.id] != nil {
			j.attempting(r, r.attempts[j.id])
		}
	}
}

func (j *job) resumeRun(left *inheritance, runs bool) (err error) {
	if left.runs[j.id] == nil {
		return nil
	}
	r := j.newRun()
	saved := left.runs.take(j.id, &r.record)
	j.restart = r
	r.Run, err = saved.Run.Run()
	if err != nil {
		return err
	}
	r.held, r.others, r.stored, r.stepped = saved.Held, saved.Others, saved.Stored, saved.Stepped
	for id, a := range saved.Attempts {
		if left.sessions[id] != nil {
			r.attempts[id] = &attempt{saved.Run.At(a.Step), saved.Run.At(a.Previous), a.Holds, a.Notes, a.Skip, a.Begun, a.Ended, a.Wraps}
		}
	}
	if runs {
		r.over = j.phase > disposing
		j.running.Store(r)
	}
	if r.stepped {
		j.firstStep()
	}
	return nil
}

func (j *job) resumeAllocation(r *allocationRecord, cutShort []string) (err error) {
	j.allocation, err = j.m.Dispose.Resume(j.disposer(), r.State)
	if err != nil || j.phase == allocating {
		return err
	}
	if j.phase == running && j.allocation.Ended() && r.State.Own != nil {
		return errors.New("its transaction is gone")
	}
	j.joined = r.Joined
	if j.spec.Atomic == nil && len(r.State.Scope) == 0 {
		return nil
	}
	j.retain(j.m.Atomic.Resume(j.atomicOptions()))
	j.transaction.cutShort = cutShort
	maps.Copy(j.transaction.tookAway, r.TookAway)
	if j.phase > running {
		j.transaction.Close(j.verdict.Outcome == store.Normal)
	}
	return nil
}

// catchUp does what had to wait for the open files.
func (j *job) catchUp() {
	for _, name := range j.joined {
		if fail := j.m.Files.OpenWrite(name); fail != nil {
			j.failWrites = append(j.failWrites, fail)
		}
	}
	if t := j.transaction; t != nil && j.phase == running && t.Doomed() != nil {
		t.Doom(t.Doomed().Cause, nil) // its members may not have been struck
	}
}

// forsake ends a job that could not be resumed. Recovery has dealt with its transaction.
func (j *job) forsake() {
	j.m.members(j.session).Kill(j.party.Process()) // the client lives to say why
	if j.phase < concluded {
		e := j.entry()
		e.Outcome, e.Detail = history.Abnormal, errNotResumed.Error()
		j.activity.Stop(e.Job)
		j.prepareLast(ctl.Reply{State: ctl.Lost}, errNotResumed, &e)
	}
	j.finish()
}

// inHistory reports whether the last daemon, or recovery, has given the job its entry.
func (j *job) inHistory() bool {
	j.m.History.Flush()
	for e, err := range j.m.History.Entries(history.Query{Since: j.submitted, Kinds: []history.Kind{history.KindJob}}) {
		if err == nil && e.Job != nil && e.ID == j.id {
			return true
		}
	}
	return false
}

// leaseOf returns what ends if a job's hold is lost. A job that only tests may have none.
func (j *job) leaseOf() locks.Lease {
	if j.lease == nil {
		return locks.Forever
	}
	return j.lease
}
