package restart

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dsfs/internal/common/ctl"
)

// MaxSteps is how many steps of a run are recorded. z/OS allows a job 255.
const MaxSteps = 1000

// A Run is the present run of a named job, which may continue a failed one.
type Run struct {
	Record
	// Restarted is set if it does.
	Restarted bool
	// Refusal is why the restart cannot go on. Once it is set, no step runs or is skipped.
	Refusal error
	// Inner is an Override that names a step of a step.
	Inner Override
	// from is the step that an Override starts at, if any.
	from *Step
	// settled is set once a step has run, after which the datasets are this run's own.
	settled bool
}

// An Override is the user's choice of where a restart goes on. At most one field is set.
type Override struct {
	// At names the first step to run. It and those after it run on the datasets as they are.
	At string
	// After names a step that counts as done, with the completed steps before it.
	After string
}

// New returns a run that starts afresh.
func New(parent string) *Run { return &Run{Record: Record{Version: version, Parent: parent}} }

// Continue returns a run that restarts a failed one.
func Continue(failed *Record, o Override) (*Run, error) {
	r := &Run{Record: *failed, Restarted: true}
	if o != (Override{}) {
		return r, r.override(o)
	}
	if r.Overflowed {
		return nil, fmt.Errorf("the failed run had more than %d steps, and the later ones were not recorded; "+
			"undo their work and give --restart-after %s, or leave out --restart to run every step", MaxSteps, r.lastName())
	}
	return r, nil
}

func (r *Run) lastName() string {
	if len(r.Steps) == 0 {
		return "STEP"
	}
	return r.quoted(r.Steps[len(r.Steps)-1])
}

// override marks the steps that the user wants skipped. A failed step is among them
// only if the user names it.
func (r *Run) override(o Override) error {
	all := slices.Concat(r.Steps, r.Due)
	i, err := find(all, o.At+o.After)
	switch {
	case err != nil:
		i = slices.IndexFunc(all, func(s *Step) bool { return s.Nested && s.Ended == 0 })
		if i < 0 {
			return err
		}
		r.Inner = o
	case o.At != "":
		r.from = all[i]
	default:
		r.accept(all[i])
	}
	r.Overflowed = false
	for _, s := range ended(all[:i]) {
		s.forced = true
	}
	return nil
}

// accept takes a step as done, though it may have failed.
func (r *Run) accept(s *Step) {
	s.forced = true
	if i := slices.Index(r.Due, s); i >= 0 {
		r.Due, r.Steps = slices.Delete(r.Due, i, i+1), append(r.Steps, s)
	}
	if s.Ended == 0 {
		s.Ended, s.Exit, s.Stamps = len(ended(r.Steps))+1, 0, map[string]State{}
	}
}

// label returns what to call a step. The second step of a name is NAME#2.
func label(all []*Step, s *Step) string {
	n := 1
	for _, earlier := range all[:slices.Index(all, s)] {
		if earlier.Name == s.Name {
			n++
		}
	}
	if n == 1 {
		return s.Name
	}
	return fmt.Sprintf("%s#%d", s.Name, n)
}

func find(all []*Step, name string) (int, error) {
	var names []string
	for i, s := range all {
		if label(all, s) == name {
			return i, nil
		}
		names = append(names, ctl.Quote(label(all, s)))
	}
	if len(names) == 0 {
		return 0, errors.New("the failed run began no step; give plain --restart")
	}
	const maxListed = 30
	return 0, fmt.Errorf("the failed run began no step called %s; its last steps were %s",
		ctl.Quote(name), strings.Join(names[max(0, len(names)-maxListed):], ", "))
}

// A Decision says what to do with a step that the job's script has reached.
type Decision struct {
	// Previous is the step's attempt in the failed run, if there was one.
	Previous *Step
	// Skip is set if the work of that attempt stands.
	Skip bool
	// Holds has the datasets that the step must hold OLD when it calls TakeBack.
	Holds []string
	// Why says, for the user, why completed steps run again.
	Why string
	// Warnings name the work that stays, though its step runs again.
	Warnings []string
}

// Ask decides on a step. variables has a digest of each variable of its environment.
// It judges the datasets as they are now, since the script may have changed them.
func (r *Run) Ask(s *Step, variables map[string]string, look Look) (Decision, error) {
	if !r.Restarted || r.Refusal != nil {
		return Decision{}, r.Refusal
	}
	old := r.match(s, variables)
	d := Decision{Previous: old}
	standing, why := r.standing(look)
	if old != nil && !old.forced && slices.Contains(standing, old) {
		d.Why = old.difference(s, variables)
	}
	if old != nil && (old.forced || slices.Contains(standing, old) && d.Why == "") {
		old.Declared, old.Command, old.Arguments, old.Code, old.Variables = s.Declared, s.Command, s.Arguments, s.Code, s.Variables
		old.Environment, old.current, d.Skip = s.Environment, true, true
		return d, nil
	}
	if old == nil {
		d.Why = fmt.Sprintf("step %s is new", ctl.Quote(s.Name))
	}
	if d.Why != "" { // the steps after it may depend on it
		standing, why = nil, d.Why
	}
	for _, earlier := range r.Steps {
		earlier.doomed = earlier.doomed || !earlier.current && !earlier.forced && !slices.Contains(standing, earlier)
	}
	d.Why = ""
	if done := ended(r.doomed()); len(done) > 0 && why != "" {
		d.Why = fmt.Sprintf("%s, so step %s runs again, and those after it", why, r.quoted(done[0]))
	}
	for _, doomed := range r.doomed() {
		for _, name := range doomed.Logs {
			d.Warnings = append(d.Warnings, fmt.Sprintf("warning: what step %s added to %s in the failed run stays; declare it as mod for a restart to take that back",
				r.quoted(doomed), ctl.Quote(Decode(name))))
		}
	}
	d.Holds = r.undoable()
	_, err := r.planUndo(why, look)
	return d, err
}

func (r *Run) quoted(s *Step) string { return ctl.Quote(label(r.Steps, s)) }

// match returns the step of the failed run that s repeats. Where several had its
// name, their commands tell them apart.
func (r *Run) match(s *Step, variables map[string]string) *Step {
	namesakes := slices.DeleteFunc(slices.Concat(r.Steps, r.Due), func(old *Step) bool { return old.Name != s.Name || old.current || old.asked })
	if len(namesakes) == 0 {
		return nil
	}
	i := slices.IndexFunc(namesakes, func(old *Step) bool { return old.difference(s, variables) == "" })
	old := namesakes[max(i, 0)]
	old.asked = true
	return old
}

// difference says how a step differs from its earlier attempt, or is empty.
func (old *Step) difference(s *Step, variables map[string]string) string {
	name := ctl.Quote(s.Name)
	switch {
	case old.Command != s.Command || old.Arguments != "" && old.Arguments != s.Arguments:
		return fmt.Sprintf("step %s has another command or other in-stream data", name)
	case old.Declared != s.Declared:
		return fmt.Sprintf("step %s declares other datasets", name)
	case old.Code != "" && old.Code != s.Code:
		return fmt.Sprintf("the program of step %s has changed", name)
	}
	for _, variable := range slices.Sorted(maps.Keys(old.Variables)) {
		if old.Variables[variable] != variables[variable] {
			return fmt.Sprintf("step %s is given another value of %s", name, ctl.Quote(variable))
		}
	}
	// The script may set a variable now that it did not then.
	for _, variable := range slices.Sorted(maps.Keys(s.Variables)) {
		if old.Environment != nil && !slices.Contains(old.Environment, checksum(variable, s.Variables[variable])) {
			return fmt.Sprintf("step %s is given another value of %s", name, ctl.Quote(variable))
		}
	}
	return ""
}

// standing returns the completed steps whose work stands, and why any others' does
// not. It finds the latest checkpoint that the datasets still match, allowing for
// what later steps did. So a step's work may be changed by a later step.
func (r *Run) standing(look Look) (done []*Step, why string) {
	done = slices.DeleteFunc(ended(r.Steps), func(s *Step) bool { return s.doomed })
	if r.settled {
		return done, ""
	}
	stop := slices.IndexFunc(r.Steps, func(s *Step) bool { return s == r.from || s.Ended == 0 && !s.current })
	if late := slices.IndexFunc(done, func(s *Step) bool { return stop >= 0 && slices.Index(r.Steps, s) >= stop }); late >= 0 {
		done = done[:late]
		if r.Steps[stop] != r.from {
			why = fmt.Sprintf("step %s failed", r.quoted(r.Steps[stop]))
		}
	}
	if cut := slices.IndexFunc(done, func(s *Step) bool { return !s.current && !s.forced && s.outputIsCut(look) }); cut >= 0 {
		done, why = done[:cut], ctl.Quote(Decode(done[cut].Output))+" has been cut short since the failed run"
	}
	for len(done) > 0 && !done[len(done)-1].current && !done[len(done)-1].forced {
		changed := r.firstChanged(done, look)
		if changed == "" {
			break
		}
		done, why = done[:len(done)-1], ctl.Quote(Decode(changed))+" has changed or been undone since the failed run"
		if look(changed).isUncounted() {
			why = ctl.Quote(Decode(changed)) + " has too many files to tell whether they have changed"
		}
	}
	return done, why
}

// firstChanged returns a dataset that is not as the steps in done left it, and that
// the other steps do not account for. If there is none it returns "".
func (r *Run) firstChanged(done []*Step, look Look) string {
	later := slices.DeleteFunc(slices.Clone(r.Steps), func(s *Step) bool { return slices.Contains(done, s) })
	was := checkpoint(done)
	for _, name := range slices.Sorted(maps.Keys(was)) {
		if now := look(name); !was[name].Same(now) && !was[name].Same(unwind(later, name, now)) {
			return name
		}
	}
	return ""
}

// unwind returns the state that a dataset would have without the work of steps.
func unwind(steps []*Step, name string, state State) State {
	for _, s := range slices.Backward(steps) {
		u := s.Uses[name]
		if u != nil && (state.Same(u.After) || u.After == Unknown && u.How != Read) {
			state = u.Before
		}
	}
	return state
}

// Begin records that a step, which Ask has let run, is about to. It reports false
// if there is no room for it.
func (r *Run) Begin(s, previous *Step) bool {
	r.Due = slices.DeleteFunc(r.Due, func(due *Step) bool { return due == previous })
	// A step that is tried again takes the place of an attempt that left nothing behind.
	r.Steps = slices.DeleteFunc(r.Steps, func(old *Step) bool {
		return old.failed && old.Name == s.Name && old.difference(s, s.Variables) == "" && (old.Atomic || !old.changedAny())
	})
	if len(r.Steps) >= MaxSteps {
		r.Overflowed = true
		return false
	}
	s.current, r.Steps = true, append(r.Steps, s)
	return true
}

// Wraps records that an unnamed step has turned out to have steps inside it. Like
// the job's script, it runs again in each restart.
func (r *Run) Wraps(s *Step) {
	r.drop([]*Step{s})
	if !slices.Contains(r.Wrappers, s.Command) && len(r.Wrappers) < MaxSteps {
		r.Wrappers = append(r.Wrappers, s.Command)
	}
}
