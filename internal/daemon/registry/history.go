package registry

import (
	"time"

	"dsfs/internal/common/history"
	"dsfs/internal/common/wire"
)

// maxFailures is how many of one queue's failed items get an entry. A map of a
// million bad inputs would otherwise push all else out of the history.
const maxFailures = 10_000

func (r *registry) recordFailure(q *queue, f *wire.Failure) {
	q.failures++
	r.touch(q)
	if q.failures > maxFailures {
		return
	}
	r.History.Append(history.Entry{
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
	q.activity.End(e.Job)
	r.History.Append(e)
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
