package history

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Standing is how the runs of one user's named job have gone.
type Standing struct {
	Name string
	UID  uint32
	// Ended, Exit, Outcome and RanSeconds are those of the last run.
	Ended      time.Time
	Exit       int
	Outcome    Outcome
	RanSeconds float64
	// Succeeded is when a run last ended normally, or zero.
	Succeeded time.Time
}

type standingKey struct {
	name string
	uid  uint32
}

// maxStandings bounds the jobs in a Standings, in case their names never repeat.
const maxStandings = 1000

// Standings has the Standing of the named jobs that ended most lately.
type Standings struct {
	jobs map[standingKey]Standing
}

// Add takes in an entry. Entries may come more than once, and out of order.
func (s *Standings) Add(e Entry) {
	if e.Job == nil || e.Skipped {
		return
	}
	if s.jobs == nil {
		s.jobs = map[standingKey]Standing{}
	}
	key := standingKey{e.Name, e.UID}
	job := s.jobs[key]
	if !e.Time.Before(job.Ended) {
		job = Standing{Name: e.Name, UID: e.UID, Ended: e.Time, Exit: e.Exit, Outcome: e.Outcome, RanSeconds: e.RanSeconds, Succeeded: job.Succeeded}
	}
	if e.Outcome == Normal && e.Time.After(job.Succeeded) {
		job.Succeeded = e.Time
	}
	s.jobs[key] = job
	if len(s.jobs) >= 2*maxStandings {
		s.trim()
	}
}

func (s *Standings) trim() {
	newestFirst := slices.SortedFunc(maps.Values(s.jobs), func(a, b Standing) int { return b.Ended.Compare(a.Ended) })
	for _, job := range newestFirst[min(len(newestFirst), maxStandings):] {
		delete(s.jobs, standingKey{job.Name, job.UID})
	}
}

// All returns the standings by name, and then by user.
func (s *Standings) All() []Standing {
	s.trim()
	return slices.SortedFunc(maps.Values(s.jobs), func(a, b Standing) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID))
	})
}
