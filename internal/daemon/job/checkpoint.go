package job

import (
	"maps"
	"slices"

	"dsfs/dataset"
)

// maxSteps is how many steps of a run are recorded. z/OS allows a job 255.
const maxSteps = 1000

// A progress is what a restart needs to know of a run of a named job. It is pure
// data: restart.go reads the datasets, and stores it.
type progress struct {
	// Parent is the named job that this one was a step of.
	Parent string `json:"parent,omitempty"`
	// Views has the generation groups as the job fixed them.
	Views views `json:"views,omitempty"`
	// Steps are the job's named steps, in the order that they began.
	Steps []*step `json:"steps,omitempty"`
	// Due has the steps of an earlier run that this one, its restart, had yet to repeat.
	Due []*step `json:"due,omitempty"`
	// Made has the datasets that the run created, as it last left each.
	Made stamps `json:"made,omitempty"`
}

type (
	// views and stamps have percent-encoded names as keys, so that JSON keeps them.
	views  map[string]dataset.Group
	stamps map[string]string
)

// A step is one named job that ran directly inside another.
type step struct {
	Name string `json:"name"`
	// Declared and Command are digests of what it declared and ran.
	Declared string `json:"declared"`
	Command  string `json:"command"`
	Views    views  `json:"views,omitempty"`
	// Appends has the datasets that it declared mod.
	Appends []string `json:"appends,omitempty"`
	// Ended is its place among the steps that ended normally, from 1, or else 0.
	Ended int `json:"ended,omitempty"`
	Exit  int `json:"exit,omitempty"`
	// Stamps is the checkpoint at its normal end: the datasets of all the steps that
	// had ended by then, leaving out those that were as at the checkpoint before.
	Stamps stamps `json:"stamps,omitempty"`
}

// ended returns the steps that ended normally, in the order that they did.
func ended(steps []*step) []*step {
	steps = slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return s.Ended == 0 })
	slices.SortFunc(steps, func(a, b *step) int { return a.Ended - b.Ended })
	return steps
}

// checkpoint returns the datasets as they were when the last of steps ended.
func checkpoint(steps []*step) stamps {
	all := stamps{}
	for _, s := range ended(steps) {
		maps.Copy(all, s.Stamps)
	}
	return all
}

// complete records a step's normal end. names are the datasets that it may have used.
func (p *progress) complete(s *step, exit int, names []string, stamp func(name string) string) {
	before := checkpoint(p.Steps)
	s.Ended, s.Exit, s.Stamps = len(ended(p.Steps))+1, exit, stamps{}
	for _, name := range slices.AppendSeq(slices.Clone(names), maps.Keys(before)) {
		if now := stamp(name); now != before[name] {
			s.Stamps[name] = now
		}
	}
}

// A plan says what a restart does with the steps of the failed run.
type plan struct {
	// skip has the steps whose work stands, until each is asked for. rerun has
	// the rest, likewise.
	skip, rerun []*step
	// repeated has the names that several steps had.
	repeated map[string]bool
	// changed names a dataset because of which a step that ended normally runs again.
	changed string
}

// plan finds the latest checkpoint that the datasets still match, before the
// first step that failed. So a step's work may be changed by a later step, as long
// as that step's work stands too.
func (p *progress) plan(stamp func(name string) string) *plan {
	failed := slices.IndexFunc(p.Steps, func(s *step) bool { return s.Ended == 0 })
	done := ended(p.Steps)
	if late := slices.IndexFunc(done, func(s *step) bool { return failed >= 0 && slices.Index(p.Steps, s) > failed }); late >= 0 {
		done = done[:late]
	}
	result := &plan{repeated: map[string]bool{}}
	for ; ; done = done[:len(done)-1] {
		result.skip = done
		result.rerun = slices.DeleteFunc(slices.Clone(p.Steps), func(s *step) bool { return s.Ended > 0 && s.Ended <= len(done) })
		result.rerun = append(result.rerun, p.Due...)
		changed := firstChanged(checkpoint(done), result.rerun, stamp)
		if changed == "" {
			break
		}
		result.changed = changed
	}
	for _, s := range slices.Concat(p.Steps, p.Due) {
		_, result.repeated[s.Name] = result.repeated[s.Name]
	}
	return result
}

// due returns what the next restart must know of the steps that are yet to be repeated.
func (p *plan) due() (steps []*step) {
	for _, s := range p.rerun[:min(len(p.rerun), maxSteps)] {
		steps = append(steps, &step{Name: s.Name, Declared: s.Declared, Command: s.Command, Views: s.Views, Appends: s.Appends})
	}
	return steps
}

// firstChanged returns a dataset that is not as it was, or "". One that a later
// step appended to may have grown, since the earlier steps' part is still there.
func firstChanged(was stamps, later []*step, stamp func(name string) string) string {
	for _, name := range slices.Sorted(maps.Keys(was)) {
		appended := func(s *step) bool { return slices.Contains(s.Appends, name) }
		if now := stamp(name); now != was[name] && (!grown(was[name], now) || !slices.ContainsFunc(later, appended)) {
			return name
		}
	}
	return ""
}

// take removes from a list, and returns, the step of the failed run that s repeats.
// A command may hold the date, so it counts only if the name alone does not tell.
func (p *plan) take(list *[]*step, s *step) *step {
	i := slices.IndexFunc(*list, func(old *step) bool {
		return old.Name == s.Name && old.Declared == s.Declared && (!p.repeated[s.Name] || old.Command == s.Command)
	})
	if i < 0 {
		return nil
	}
	old := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return old
}

// drop forgets steps that were to be skipped. Their stamps pass to the next checkpoint.
func (p *progress) drop(steps []*step) {
	carried := stamps{}
	place := 0
	for _, s := range ended(p.Steps) {
		maps.Copy(carried, s.Stamps)
		if !slices.Contains(steps, s) {
			place++
			s.Ended, s.Stamps, carried = place, carried, stamps{}
		}
	}
	p.Steps = slices.DeleteFunc(p.Steps, func(s *step) bool { return slices.Contains(steps, s) })
}
