package restart

import (
	"errors"
	"slices"
)

// A Snapshot is a Run as a plain value, for the daemon's successor. It refers to steps
// by their places in All, from 1. It shares their maps, so encode it before they change.
type Snapshot struct {
	// Record has no steps.
	Record             Record
	All                []stepSnapshot
	Steps, Due         []int
	From               int
	Restarted, Settled bool
	Refusal            string
	Inner              Override

	places map[*Step]int
}

type stepSnapshot struct {
	Step                                   *Step
	Current, Asked, Forced, Doomed, Failed bool `cbor:",omitempty"`
}

// Snapshot returns the run as it is now.
func (r *Run) Snapshot() *Snapshot {
	s := &Snapshot{Record: r.Record, Restarted: r.Restarted, Settled: r.settled, Inner: r.Inner, places: map[*Step]int{}}
	s.Record.Steps, s.Record.Due, s.From = nil, nil, s.Place(r.from)
	for _, step := range r.Steps {
		s.Steps = append(s.Steps, s.Place(step))
	}
	for _, step := range r.Due {
		s.Due = append(s.Due, s.Place(step))
	}
	if r.Refusal != nil {
		s.Refusal = r.Refusal.Error()
	}
	return s
}

// Place returns that of a step, which it adds if need be. That of nil is 0.
func (s *Snapshot) Place(step *Step) int {
	if step != nil && s.places[step] == 0 {
		s.All = append(s.All, stepSnapshot{step, step.current, step.asked, step.forced, step.doomed, step.failed})
		s.places[step] = len(s.All)
	}
	return s.places[step]
}

// At undoes Place.
func (s *Snapshot) At(place int) *Step {
	if place < 1 || place > len(s.All) {
		return nil
	}
	return s.All[place-1].Step
}

// Run undoes Snapshot, for one that has been decoded.
func (s *Snapshot) Run() (*Run, error) {
	damaged := errors.New("a step is damaged")
	for _, saved := range s.All {
		step := saved.Step
		if step == nil {
			return nil, damaged
		}
		step.current, step.asked, step.forced, step.doomed, step.failed = saved.Current, saved.Asked, saved.Forced, saved.Doomed, saved.Failed
		if step.Uses == nil { // an empty map is left out, and a running step adds to it
			step.Uses = map[string]*Use{}
		}
	}
	r := &Run{Record: s.Record, Restarted: s.Restarted, Inner: s.Inner, from: s.At(s.From), settled: s.Settled}
	for _, place := range s.Steps {
		r.Steps = append(r.Steps, s.At(place))
	}
	for _, place := range s.Due {
		r.Due = append(r.Due, s.At(place))
	}
	if slices.Contains(r.Steps, nil) || slices.Contains(r.Due, nil) {
		return nil, damaged
	}
	if s.Refusal != "" {
		r.Refusal = errors.New(s.Refusal)
	}
	return r, nil
}
