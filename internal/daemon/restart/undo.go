package restart

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dsfs/internal/common/ctl"
)

// An Undo takes back what steps did to one dataset.
type Undo struct {
	Name string
	// Step is the first of the steps.
	Step string
	// To is Absent if the dataset must be removed. Otherwise it must be cut to To's size.
	To State
}

// A conflict is a dataset on which a step cannot run again.
type conflict struct {
	name string
	// first and last are the earliest and the latest step that it concerns.
	first, last *Step
	// missing is set if it is an input that is gone. Otherwise the steps changed it.
	missing bool
}

func (r *Run) doomed() []*Step {
	return slices.DeleteFunc(slices.Clone(r.Steps), func(s *Step) bool { return !s.doomed })
}

// usersOf returns, for each dataset, the doomed steps that used it.
func (r *Run) usersOf() map[string][]*Step {
	doomed, users := r.doomed(), map[string][]*Step{}
	// A failed step that has steps is itself restarted, unless what came before it is redone.
	delegate := len(ended(doomed)) == 0
	for _, s := range doomed {
		if s.Atomic && s.Ended == 0 {
			continue
		}
		for name, u := range s.Uses {
			if !u.Delegated || !delegate || s == r.from {
				users[name] = append(users[name], s)
			}
		}
	}
	return users
}

// startedFromNothing reports whether removing or emptying the dataset would take the Use
// back. An empty one that was rewritten needs neither, and the script may have it open.
func (u *Use) startedFromNothing() bool {
	return u.Before == Absent || u.Before.isEmptyFile() && u.How != Rewritten
}

// undoable returns the datasets that TakeBack might change.
func (r *Run) undoable() (names []string) {
	for name, users := range r.usersOf() {
		mayUndo := func(s *Step) bool {
			u := s.Uses[name]
			return u.changed() && (u.How == Appended || u.startedFromNothing())
		}
		if slices.ContainsFunc(users, mayUndo) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// planUndo returns what must be done before the doomed steps can run again. If that
// is not enough, it refuses the restart. why says why completed steps are doomed.
func (r *Run) planUndo(why string, look Look) (undos []Undo, err error) {
	var conflicts []conflict
	users := r.usersOf()
	for _, name := range slices.Sorted(maps.Keys(users)) {
		undo, c := judge(name, users[name], look(name))
		if undo != nil {
			undos = append(undos, *undo)
		}
		if c != nil {
			conflicts = append(conflicts, *c)
		}
	}
	// A step that lacks an input is refused anyway. That is too late only if
	// something has been removed by then, which may have been the last copy.
	if !slices.ContainsFunc(undos, func(u Undo) bool { return u.To == Absent }) {
		conflicts = slices.DeleteFunc(conflicts, func(c conflict) bool { return c.missing })
	}
	if from := slices.Index(r.Steps, r.from); from >= 0 {
		conflicts = slices.DeleteFunc(conflicts, func(c conflict) bool { return slices.Index(r.Steps, c.first) >= from })
	}
	if len(conflicts) > 0 {
		r.Refusal = r.explain(why, conflicts)
	}
	return undos, r.Refusal
}

// judge says what it takes for the steps that used a dataset to run again. now is its state.
func judge(name string, users []*Step, now State) (*Undo, *conflict) {
	if u := users[0].Uses[name]; u.Overwritten && !u.changed() && !now.Same(u.Before) {
		return nil, &conflict{name: name, first: users[0], last: users[len(users)-1]}
	}
	writers := slices.DeleteFunc(slices.Clone(users), func(s *Step) bool { return !s.Uses[name].changed() })
	if len(writers) == 0 {
		if u := users[0].Uses[name]; now == Absent && u.Before.isFile() && !u.Undoable {
			return nil, &conflict{name: name, first: users[0], last: users[len(users)-1], missing: true}
		}
		return nil, nil
	}
	first, last := writers[0].Uses[name], writers[len(writers)-1].Uses[name]
	if now.Same(first.Before) || now == Absent && first.Before.isEmptyFile() || first.Undoable && !now.Same(last.After) {
		return nil, nil // their work is gone already
	}
	// alone is whether the steps' work is all that has happened to it.
	state, alone, appended := now, false, true
	for _, s := range slices.Backward(writers) {
		u := s.Uses[name]
		alone = state.Same(u.After)
		if alone {
			state, appended = u.Before, appended && u.How == Appended
		}
	}
	switch {
	case alone && now.isFile() && (first.startedFromNothing() || appended && first.Before.isFile()):
		return &Undo{Name: name, Step: writers[0].Name, To: first.Before}, nil
	case first.How == Rewritten && writers[0] == users[0] && (alone || now == Absent || len(ended(writers)) == 0):
		return nil, nil // the first step replaces it unread, and erases nobody else's work
	}
	return nil, &conflict{name: name, first: writers[0], last: writers[len(writers)-1]}
}

// explain words a refusal, with the ways to go on.
func (r *Run) explain(why string, conflicts []conflict) error {
	const maxListed = 10
	var text strings.Builder
	doomed := r.doomed()
	text.WriteString("cannot restart")
	if len(ended(doomed)) > 0 && why != "" {
		fmt.Fprintf(&text, ": %s, so step %s would run again, and those after it", why, r.quoted(doomed[0]))
	}
	last, lastEnded := conflicts[0].last, (*Step)(nil)
	for i, c := range conflicts {
		if slices.Index(doomed, c.last) > slices.Index(doomed, last) {
			last = c.last
		}
		if i < maxListed {
			fmt.Fprintf(&text, "\n  %s", r.describe(c))
		}
	}
	if len(conflicts) > maxListed {
		fmt.Fprintf(&text, "\n  and %d more datasets", len(conflicts)-maxListed)
	}
	if done := ended(doomed[:slices.Index(doomed, last)+1]); len(done) > 0 {
		lastEnded = done[len(done)-1]
	}
	fmt.Fprintf(&text, "\nTo run again, put those datasets back as they were before those steps, and give --restart-at %s.", r.quoted(doomed[0]))
	if lastEnded != nil {
		fmt.Fprintf(&text, "\nTo keep what the completed steps did, give --restart-after %s.", r.quoted(lastEnded))
	} else {
		fmt.Fprintf(&text, "\nIf you have finished the step by hand, give --restart-after %s.", r.quoted(last))
	}
	return errors.New(text.String())
}

func (r *Run) describe(c conflict) string {
	name, step, u := ctl.Quote(Decode(c.name)), r.quoted(c.first), c.first.Uses[c.name]
	size, _, wasFile := u.Before.File()
	switch {
	case c.missing:
		return fmt.Sprintf("step %s read %s, which is gone", step, name)
	case !u.changed():
		return fmt.Sprintf("step %s read %s, which a later step has replaced", step, name)
	case u.How == Appended && wasFile:
		return fmt.Sprintf("step %s appended to %s from byte %d on, and it may have been changed since", step, name, size)
	case u.Before == Absent:
		return fmt.Sprintf("step %s created %s, and it may have been changed since", step, name)
	case u.After == Absent:
		return fmt.Sprintf("step %s removed %s", step, name)
	case u.After == Unknown || u.Before == Unknown:
		return fmt.Sprintf("step %s may have changed %s", step, name)
	}
	return fmt.Sprintf("step %s changed %s, and dsfs cannot take that back", step, name)
}

// TakeBack undoes the work of the steps that Ask has said must run again. The caller
// holds the Decision's Holds. fresh returns a Look that remembers nothing from before.
func (r *Run) TakeBack(held []string, fresh func() Look, do func(Undo) error) error {
	doomed := r.doomed()
	if !r.Restarted || r.Refusal != nil || r.settled && len(doomed) == 0 {
		return r.Refusal
	}
	undos, err := r.planUndo("", fresh())
	if err != nil {
		return err
	}
	for _, undo := range undos {
		if !slices.Contains(held, undo.Name) { // a step beside this one has doomed more
			return fmt.Errorf("%s must be taken back first; restart the job again", ctl.Quote(Decode(undo.Name)))
		}
		if err := do(undo); err != nil {
			r.Refusal = fmt.Errorf("cannot take back what step %s did to %s: %w", ctl.Quote(undo.Step), ctl.Quote(Decode(undo.Name)), err)
			return r.Refusal
		}
	}
	r.markOverwritten(fresh())
	r.drop(doomed)
	for _, s := range doomed {
		s.Uses, s.Logs, s.Stamps, s.Groups, s.Ended, s.doomed = nil, nil, nil, nil, 0, false
	}
	r.Due = slices.Concat(doomed, r.Due)
	r.Due = r.Due[:min(len(r.Due), MaxSteps)]
	if done := ended(r.Steps); len(done) > 0 && !r.settled {
		// The datasets as they are now are what the skipped steps count as having left.
		look, last := fresh(), done[len(done)-1]
		last.Stamps = maps.Collect(maps.All(last.Stamps)) // a stored record leaves out an empty map
		for name := range r.Checkpoint() {
			last.Stamps[name] = look(name)
		}
	}
	r.settled = true
	return nil
}

// markOverwritten notes, in the steps that stand, each dataset that the doomed steps
// have left changed. Those are about to be forgotten, and if an earlier step had to run
// again later, nothing else would show that its input is not what it was.
func (r *Run) markOverwritten(look Look) {
	for name, users := range r.usersOf() {
		i := slices.IndexFunc(users, func(s *Step) bool { return s.Uses[name].changed() })
		if i < 0 || users[i].Uses[name].How != Rewritten || look(name).Same(users[i].Uses[name].Before) {
			continue
		}
		for _, s := range r.Steps {
			if u := s.Uses[name]; u != nil && !s.doomed {
				u.Overwritten = true
			}
		}
	}
}

// Overridden reports whether the user has said to run steps on the datasets as they are.
func (r *Run) Overridden() bool { return r.from != nil }
