package history

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"net/url"
	"slices"
	"time"
)

// runningPath is the file that has an entry for each job that a system is running.
// Its Time is when the job began.
func runningPath(system string) string { return Dir + "/running@" + url.PathEscape(system) }

// SaveRunning replaces the list of this system's jobs that have yet to end. It waits
// for the disk. Calls must not overlap.
func (l *Log) SaveRunning(entries []Entry) {
	if l == nil {
		return
	}
	l.Flush() // a job leaves the list only once its entry has been written
	path := runningPath(l.system)
	if len(entries) == 0 {
		_ = l.state.Remove(path) // if it stays, RecordLost finds that its jobs have entries
		return
	}
	var lines []byte
	for _, e := range entries {
		lines = append(lines, e.Line()...)
	}
	err := errors.Join(l.state.MkdirAll(Dir, 0o700), l.state.WriteFile(path+"~", lines, 0o600))
	if err == nil {
		err = l.state.Rename(path+"~", path)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.lose(err)
		return
	}
	l.syncSoon(path)
}

// RecordLost gives an entry to each job that a dead system was running, unless the job
// has one. Call it after recovery, which records the jobs that it completes.
func (l *Log) RecordLost(system string) error {
	if l == nil {
		return nil
	}
	lines, err := l.state.ReadFile(runningPath(system))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	lost, since := map[string]Entry{}, time.Now()
	for line := range bytes.Lines(lines) {
		if e, err := Decode(line); err == nil && e.Job != nil {
			lost[e.ID] = e
			since = slices.MinFunc([]time.Time{since, e.Time}, time.Time.Compare)
		}
	}
	for e, err := range l.Entries(Query{Since: since, Kinds: []Kind{KindJob}}) {
		if err != nil {
			return err
		}
		delete(lost, e.ID)
	}
	// The newest first, since a step ends before its job.
	for _, e := range slices.SortedFunc(maps.Values(lost), func(a, b Entry) int { return b.Time.Compare(a.Time) }) {
		e.Time, e.System, e.Outcome, e.Detail = time.Time{}, system, Abnormal, "its daemon or host died"
		l.Append(e)
	}
	l.Flush()
	return l.state.Remove(runningPath(system))
}
