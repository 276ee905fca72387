package store

import (
	"encoding/json"

	"dsfs/dataset"
)

// An Ending is what End has done.
type Ending struct {
	// Outcome is the one that was journalled, which may not be the one asked for.
	Outcome Outcome
	// Effects leaves out the datasets that were kept.
	Effects map[string]dataset.Effect
}

// EndingOf returns what End has done so far. It is zero for a job that had nothing
// to journal.
func EndingOf(a *Allocation) Ending {
	if a == nil || a.outcome == running {
		return Ending{}
	}
	return Ending{Outcome: a.outcome, Effects: a.effects}
}

// Recovered describes a job whose dispositions Recover has completed.
type Recovered struct {
	Job Job
	// System is the one that the job was taken from.
	System string
	// Note is what was given to Allocate, if anything.
	Note json.RawMessage
	Ending
	// Err tells of the dispositions that failed.
	Err error
}

// OnRecovered has Recover report each job that it completes. Call it before Recover.
func OnRecovered(s *Store, report func(Recovered)) { s.onRecovered = report }
