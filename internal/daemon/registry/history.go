package registry

import (
	"time"

	"dsfs/internal/common/history"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/activity"
)

// maxFailures is how many of one queue's failed items get an entry. A map of a
// million bad inputs would otherwise push all else out of the history.
const maxFailures = 10_000

// A newEntry has a record until the history has it on the disk, so that it gets there exactly once.
type newEntry struct {
	kept
	history.Entry
	// run is that of a queue which has ended, or nil.
	run *activity.Run
}

// addEntry has an entry appended after the next commit. The registry is locked.
func (r *registry) addEntry(run *activity.Run, e history.Entry) {
	added := &newEntry{Entry: e, run: run}
	r.entries = append(r.entries, added)
	r.touch(added)
}

// appendEntries follows a commit. The registry is locked.
func (r *registry) appendEntries() {
	entries := r.entries
	if entries == nil {
		return
	}
	r.entries = nil
	for _, e := range entries {
		r.History.Append(e.Entry)
		e.run.Forget()
	}
	r.background(func() {
		r.History.Flush()
		for _, e := range entries {
			r.Memory.Delete(&e.record)
		}
	})
}

// background runs work that waits for the history's disk, if there is a history.
func (r *registry) background(work func()) {
	if r.History == nil {
		work()
	} else {
		go work()
	}
}

// appendUnlessThere is for an entry that the last daemon may have appended.
func (r *registry) appendUnlessThere(v entryRecord, k kept) {
	r.background(func() {
		defer r.Memory.Delete(&k.record)
		e, err := history.Decode(v.Line)
		if err != nil {
			return
		}
		for old, err := range r.History.Entries(history.Query{Since: v.Made.Add(-time.Second), Kinds: []history.Kind{history.KindJob}}) {
			if err == nil && old.Job != nil && old.ID == e.ID && old.ParentID == e.ParentID && old.Name == e.Name {
				return
			}
		}
		r.History.Append(e)
		r.History.Flush()
	})
}

func (r *registry) recordFailure(q *queue, f *wire.Failure) {
	q.failures++
	r.touch(q)
	if q.failures > maxFailures {
		return
	}
	r.addEntry(nil, history.Entry{
		Kind: history.KindJob, UID: q.user.UID, PID: q.pid, Command: f.Command, Detail: f.Error,
		Job: &history.Job{
			Name: wire.ItemName(q.name, f.Item), Parent: q.name, ParentID: q.id, Item: f.Input,
			Exit: f.Exit, Outcome: history.Abnormal, RanSeconds: max(f.Ran, 0).Seconds(), Datasets: datasets(f),
		},
	})
}

func datasets(f *wire.Failure) (all []history.Dataset) {
	for _, name := range f.SHR {
		all = append(all, history.Dataset{Name: string(name), Mode: "SHR"})
	}
	for _, name := range f.OLD {
		all = append(all, history.Dataset{Name: string(name), Mode: "OLD"})
	}
	return all
}

// recordEnd writes the queue's own entry. summary is nil if its runner was killed.
func (r *registry) recordEnd(q *queue, summary *wire.Summary, reason string) {
	if summary == nil {
		summary = &wire.Summary{Exit: -1, Items: q.failures, Failed: q.failures, Problem: reason}
	}
	e := q.entry()
	e.Exit, e.Items, e.FailedItems, e.Detail = summary.Exit, summary.Items, summary.Failed, summary.Problem
	e.Outcome = history.Normal
	if summary.Exit != 0 {
		e.Outcome = history.Abnormal
	}
	q.activity.Stop(e.Job)
	r.addEntry(q.activity, e)
}

// entry returns the queue's entry as it stands before its end.
func (q *queue) entry() history.Entry {
	return history.Entry{
		Kind: history.KindJob, UID: q.user.UID, PID: q.pid, Command: q.command,
		Job: &history.Job{
			Name: q.name, Named: q.named, ID: q.id, Parent: q.parent, ParentID: q.parentID,
			Exit: -1, RanSeconds: time.Since(q.created).Seconds(),
		},
	}
}
