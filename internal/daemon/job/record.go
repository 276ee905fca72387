package job

import (
	"time"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

// A job's records for the daemon's successor are parted by who changes them, and how
// often. They last until the job has ended and its file is closed.

// Of is what each of them begins with.
type Of struct{ ID string }

func (o Of) job() string { return o.ID }

// A slotRecord tells an open whose job cannot be found from one that never had any.
type slotRecord struct{ Of }

// A sessionRecord is the conversation with the client.
type sessionRecord struct {
	Of
	File  uint64
	Batch bool `cbor:",omitempty"`
	// Input is the start of a message, and Output the replies that have not been read.
	Input, Output []byte `cbor:",omitempty"`
	// Pending has the messages that the job's goroutine has yet to answer, as they were sent.
	Pending             [][]byte  `cbor:",omitempty"`
	Anchor              proc.ID   `cbor:",omitzero"`
	Mark                uint64    `cbor:",omitempty"`
	Strangers, Children []proc.ID `cbor:",omitempty"`
	Adopted, CensusDue  bool      `cbor:",omitempty"`
}

// A startRecord is the first message, which never changes.
type startRecord struct {
	Of
	Message   []byte
	Party     locks.Party
	User      store.User
	Submitted time.Time
}

// A phase says where a successor goes on with a job.
type phase uint8

const (
	// unbegun is that of a job that has only its first message.
	unbegun phase = iota
	// asking means that it has its place among other jobs, and may be in a queue.
	asking
	// allocating means that it has all its holds. What it has allocated is taken back, and allocated again.
	allocating
	// running means that the client has been told so.
	running
	// disposing means that its outcome is chosen.
	disposing
	// concluded means that its entry and last reply are ready, and the history may have the entry.
	concluded
	// answered means that the reply has been given. Its datasets may yet be stuck in the journal.
	answered
	// over means that a job that was refused has also had its End answered.
	over
)

// A progressRecord is what the job's goroutine has done.
type progressRecord struct {
	Of
	Phase               phase
	Outer, Within       []string             `cbor:",omitempty"`
	Parent, ParentID    string               `cbor:",omitempty"`
	Token               enq.Token            `cbor:",omitempty"`
	Aside               map[string]enq.Token `cbor:",omitempty"`
	Datasets, Exclusive []string             `cbor:",omitempty"`
	Views               map[string]view      `cbor:",omitempty"`
	Blockers            []history.Blocker    `cbor:",omitempty"`
	Notes, CutShort     []string             `cbor:",omitempty"`
	Granted             int64                `cbor:",omitempty"`
	Waited, Announced   bool                 `cbor:",omitempty"`
	// Runs is set once a named job's run has taken the place of any before.
	// Journalled means that it has an allocationRecord.
	Runs, Journalled bool    `cbor:",omitempty"`
	Verdict          verdict `cbor:",omitzero"`
}

// A verdict is how a job ends.
type verdict struct {
	Outcome store.Outcome
	Exit    int
	Why     string
	// Reply is the last one, as it is sent, and Entry is as the history has it.
	State        string
	Cause        *fault.Error
	Reply, Entry []byte
	// Stuck is set if the journal has failed, so that the datasets stay held.
	Stuck bool
}

// An allocationRecord is the job's datasets and its transaction.
type allocationRecord struct {
	Of
	State *dispose.State
	// Joined has the datasets whose whole writes stand in for saved copies.
	Joined   []string
	TookAway map[string]bool
}

type pinsRecord struct {
	Of
	Groups map[string]dataset.Fixed
}

// A runRecord is the present run of a named job.
type runRecord struct {
	Of
	Run             *restart.Snapshot
	Held            map[string]restart.Use
	Others          map[uint32]*restart.Record
	Attempts        map[string]attemptRecord
	Stored, Stepped bool
}

// An attemptRecord refers to steps by their places in the run's snapshot.
type attemptRecord struct {
	Step, Previous     int
	Holds, Notes       []string
	Skip, Begun, Ended bool
	Wraps              bool
}

func (slotRecord) RecordKind() handover.Kind       { return "jslt" }
func (sessionRecord) RecordKind() handover.Kind    { return "jses" }
func (startRecord) RecordKind() handover.Kind      { return "jsta" }
func (progressRecord) RecordKind() handover.Kind   { return "jpro" }
func (allocationRecord) RecordKind() handover.Kind { return "jall" }
func (pinsRecord) RecordKind() handover.Kind       { return "jpin" }
func (runRecord) RecordKind() handover.Kind        { return "jrun" }

// records says where a session's are kept. Its mu orders the changes to them.
type records struct{ session, start, progress, allocation handover.Record }

// conversation returns the change that records the session. The caller has s.mu.
func (s *session) conversation() handover.Change {
	s.m.mu.Lock()
	a := s.anchor
	s.m.mu.Unlock()
	return handover.Put(&s.records.session, &sessionRecord{
		Of: Of{s.id}, File: s.file, Batch: s.batch != nil, Input: s.input.Unfinished, Output: s.output, Pending: s.pending,
		Anchor: a.process, Mark: a.mark, Strangers: a.strangers, Children: a.children, Adopted: s.adopted != nil, CensusDue: s.wantsCensus,
	})
}

// progress returns the change that records the job. The caller has j.mu.
func (j *job) progress() handover.Change {
	r := &progressRecord{
		Of: Of{j.id}, Phase: j.phase, Within: j.within.Lineage(), Parent: j.parent, ParentID: j.parentID, Token: j.resumes,
		Datasets: j.datasets, Exclusive: j.exclusive, Views: j.views, Blockers: j.blockers, Notes: j.notes,
		Waited: j.waited, Announced: j.announced, Runs: j.running.Load() != nil, Journalled: j.journalled(), Verdict: j.verdict,
	}
	for _, outer := range j.outer {
		r.Outer = append(r.Outer, outer.id)
	}
	if j.hold != nil {
		r.Token = j.hold.Token()
	}
	if !j.granted.IsZero() {
		r.Granted = j.granted.UnixNano()
	}
	if j.transaction != nil {
		r.CutShort = j.transaction.cutShort
	}
	if j.batch != nil {
		r.Aside = make(map[string]enq.Token, len(j.batch.aside))
		for name, hold := range j.batch.aside {
			r.Aside[name] = hold.Token()
		}
	}
	return handover.Put(&j.records.progress, r)
}

// reach records that the job has come to a phase, or got further in it.
func (j *job) reach(p phase) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.phase = p
	j.m.Memory.Commit(j.progress())
}

func (j *job) keepAllocation(state *dispose.State) {
	r := &allocationRecord{Of: Of{j.id}, State: state, Joined: j.joined}
	if j.transaction != nil {
		r.TookAway = j.transaction.tookAway
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.m.Memory.Save(&j.records.allocation, r)
}

// keep records the run. The caller has r.mu.
func (r *restartable) keep() {
	if r.m.Memory == nil {
		return
	}
	run := r.Snapshot()
	record := &runRecord{Of: Of{r.id}, Run: run, Held: r.held, Others: r.others, Attempts: map[string]attemptRecord{}, Stored: r.stored, Stepped: r.stepped}
	for id, a := range r.attempts {
		record.Attempts[id] = attemptRecord{run.Place(a.step), run.Place(a.previous), a.holds, a.notes, a.skip, a.begun, a.ended, a.wraps}
	}
	r.m.Memory.Save(&r.record, record)
}

// forgetIfUnused deletes the session's records once it has no job and no file. The caller has s.mu.
func (s *session) forgetIfUnused() {
	if s.closed && (s.finished || !s.started) {
		r := &s.records
		s.m.Memory.Commit(handover.Remove(&r.session), handover.Remove(&r.start), handover.Remove(&r.progress), handover.Remove(&r.allocation))
	}
}

// forget deletes the records that only a job that has yet to end needs.
func (j *job) forget() {
	j.activity.Forget()
	j.pinned.mu.Lock()
	j.m.Memory.Delete(&j.pinned.record)
	j.pinned.mu.Unlock()
	if r := j.restart; r != nil {
		r.mu.Lock()
		j.m.Memory.Delete(&r.record)
		r.mu.Unlock()
	}
	if r := j.asked; r != nil {
		r.mu.Lock()
		delete(r.attempts, j.id)
		r.mu.Unlock()
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.finished = true
	j.forgetIfUnused()
}
