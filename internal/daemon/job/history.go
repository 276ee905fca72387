package job

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/daemon/dispose"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// unknownExit is the exit status of a job whose client did not give one.
const unknownExit = -1

// newID names one run of a job in the history.
func newID() string { return rand.Text()[:13] }

// recorded reports whether the job gets an entry and events. A queue records its
// own items.
func (s *session) recorded() bool { return !s.spec.Deferred && !s.spec.Test && !s.spec.Locate }

// name returns the job's name. That of 'dsfs enq' has none but its command's.
func (s *session) name() string {
	return cmp.Or(string(s.spec.Name), history.Program(string(s.spec.Command)))
}

// innermost returns the name and ID of the first of jobs that has an entry, if any.
func innermost(jobs []*session) (name, id string) {
	if i := slices.IndexFunc(jobs, (*session).recorded); i >= 0 {
		return jobs[i].name(), jobs[i].id
	}
	return "", ""
}

// JobOf returns the name and ID that the history has for the job that a caller
// runs in. Both are empty if there is none.
func (m *Manager) JobOf(c vfile.Caller) (name, id string) {
	lineage := m.lineages.Of(m.Locks.Describe(c).Process())
	m.mu.Lock()
	defer m.mu.Unlock()
	return innermost(m.anchors.Around(lineage))
}

// declared returns the job's datasets, as far as they are known.
func (j *job) declared() (all []history.Dataset) {
	add := func(dd, name string, exclusive bool) {
		mode := enq.Shared
		if exclusive {
			mode = enq.Exclusive
		}
		all = append(all, history.Dataset{DD: dd, Name: name, NameEncoded: ctl.Exact(name), Mode: mode.String(), Disposition: string(dataset.Keep)})
	}
	for i, dd := range j.spec.DDs {
		name := string(dd.Dataset)
		if i < len(j.datasets) {
			name = cmp.Or(j.datasets[i], name)
		}
		add(dd.Name, name, dd.On("").Exclusive())
	}
	for i, name := range slices.Concat(j.spec.OLD, j.spec.SHR) {
		add("", string(name), i < len(j.spec.OLD))
	}
	return all
}

// entry returns the job's entry as it stands now.
func (j *job) entry() history.Entry {
	e := history.Entry{
		Kind: history.KindJob, UID: j.party.UID, PID: j.party.Process().PID, Command: string(j.spec.Command), BlockedBy: j.blockers,
		Job: &history.Job{Name: j.name(), Named: j.spec.Restartable, ID: j.id, Exit: unknownExit, Datasets: j.declared()},
	}
	e.Parent, e.ParentID = j.parent, j.parentID
	e.WaitedSeconds = seconds(cmp.Or(j.granted, time.Now()).Sub(j.submitted))
	if !j.granted.IsZero() {
		e.RanSeconds = seconds(time.Since(j.granted))
	}
	return e
}

// noteBlockers remembers what is in the way of a job that has begun to wait.
func (j *job) noteBlockers() {
	if j.recorded() {
		for _, row := range j.hold.Blockers() {
			j.blockers = append(j.blockers, history.BlockerOf(row))
		}
	}
}

func seconds(d time.Duration) float64 { return float64(max(d.Milliseconds(), 0)) / 1000 }

// note returns what the journal keeps, so that recovery can complete the entry.
func (j *job) note() json.RawMessage {
	if !j.recorded() {
		return nil
	}
	e := j.entry()
	e.Time = j.granted
	note, _ := json.Marshal(e) // its numbers are finite
	return note
}

// complete fills in how a job ended.
func complete(e *history.Entry, ending dispose.Ending) {
	switch ending.Outcome {
	case store.Normal:
		e.Outcome = history.Normal
	case store.Abnormal:
		e.Outcome = history.Abnormal
	default:
		e.Outcome = history.Refused
	}
	undeclared := maps.Clone(ending.Effects)
	for i, d := range e.Datasets {
		if effect, ok := ending.Effects[d.Name]; ok {
			e.Datasets[i].Disposition = string(effect)
			delete(undeclared, d.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(undeclared)) {
		e.Datasets = append(e.Datasets, history.Dataset{Name: name, Mode: enq.Exclusive.String(), Disposition: string(undeclared[name])})
	}
}

// RecordRecovery returns what puts a job that recovery has completed in the history.
func RecordRecovery(log *history.Log) func(dispose.Recovered) {
	return func(r dispose.Recovered) {
		e, err := history.Decode(r.Note)
		if err != nil || e.Job == nil { // an older dsfs left no note
			e = history.Entry{Kind: history.KindJob, UID: r.Job.User.UID, Job: &history.Job{Name: r.Job.Name, Exit: unknownExit}}
		} else {
			e.RanSeconds = seconds(time.Since(e.Time)) // it held its datasets until now
		}
		e.Time, e.System, e.Detail = time.Time{}, r.System, "its daemon or host died, and recovery completed it"
		if r.Err != nil {
			e.Detail += "; " + r.Err.Error()
		}
		complete(&e, r.Ending)
		e.RolledBack = r.RolledBack
		log.Append(e)
		log.Flush()
	}
}
