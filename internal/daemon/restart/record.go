// Package restart decides what a restart does with the steps of a failed run. It
// skips a step whose work stands, takes back the work of one that must run again,
// or refuses. It never lets a step run on top of its own result.
//
// The package is only data and rules: package job reads and changes the datasets,
// stores the Record, and keeps two goroutines from using one Run.
package restart

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"dsfs/dataset"
)

// version is that of the records that this release writes.
const version = 1

// A Record is what a restart needs to know of a run of a named job. In it, and
// in all of this package, the names of datasets are as Encode gives them.
type Record struct {
	Version int `json:"version,omitempty"`
	// Parent is the named job that this one was a step of.
	Parent string `json:"parent,omitempty"`
	// Views has the generation groups as the job fixed them.
	Views map[string]dataset.Group `json:"views,omitempty"`
	// Steps are those whose work may still be in the datasets, in the order that they began.
	Steps []*Step `json:"steps,omitempty"`
	// Due has the steps that a restart has taken back, and has yet to repeat.
	Due []*Step `json:"due,omitempty"`
	// Made has the datasets that the run's DDs created, as it last left each.
	Made map[string]State `json:"made,omitempty"`
	// Wrappers has the Command of each unnamed job that only held datasets for other steps.
	Wrappers []string `json:"wrappers,omitempty"`
	// NamedOnly is set if the run began when unnamed jobs were not recorded as steps.
	NamedOnly bool `json:"named_only,omitempty"`
	// Overflowed is set if more than MaxSteps began.
	Overflowed bool `json:"overflowed,omitempty"`
}

// A Step is one job that ran directly inside a named job.
type Step struct {
	Name string `json:"name"`
	// Declared, Command and Code are digests of its datasets, command line and program.
	Declared string `json:"declared"`
	Command  string `json:"command"`
	// Arguments is an exact Command, and covers in-stream data too.
	Arguments string `json:"arguments,omitempty"`
	Code      string `json:"code,omitempty"`
	// Variables has a digest of each variable that the job's script set for it.
	Variables map[string]string `json:"variables,omitempty"`
	// Environment has a checksum of every variable that it had, inherited or not.
	Environment []uint32 `json:"environment,omitempty"`
	// System is the host of a sysplex that it ran on.
	System string                   `json:"system,omitempty"`
	Views  map[string]dataset.Group `json:"views,omitempty"`
	// Groups has what relative generations meant in the whole job, once it had ended.
	Groups map[string]dataset.Fixed `json:"groups,omitempty"`
	Uses   map[string]*Use          `json:"uses,omitempty"`
	// Logs has some of the undeclared files that it added to, and did not read.
	Logs []string `json:"logs,omitempty"`
	// Output is the file that its standard output was appended to, and OutputEnd that file's
	// size afterwards. Others may add to it, so it is in no checkpoint.
	Output    string `json:"output,omitempty"`
	OutputEnd int64  `json:"output_end,omitempty"`
	// Atomic is set if it has been rolled back, or will be if the daemon dies now.
	Atomic bool `json:"atomic,omitempty"`
	// Nested is set if it had steps of its own.
	Nested bool `json:"nested,omitempty"`
	// Ended is its place among the steps that ended normally, from 1, or else 0.
	Ended int `json:"ended,omitempty"`
	Exit  int `json:"exit,omitempty"`
	// Stamps is the checkpoint at its normal end: the datasets of all the steps that
	// had ended by then, leaving out those that were as at the checkpoint before.
	Stamps map[string]State `json:"stamps,omitempty"`
	// Appends has its mod datasets, in a record of version 0.
	Appends []string `json:"appends,omitempty"`

	// The rest is what the present run has decided of it. current means that this run
	// began it or skipped it, and asked that a step of this run repeats it.
	current, asked bool
	// forced means that the user said to skip it, and doomed that it must be taken back.
	forced, doomed bool
	// failed means that it has ended abnormally in this run.
	failed bool
}

// A Use is what a step did with one dataset.
type Use struct {
	// After is Unknown while the step runs.
	Before State `json:"before,omitempty"`
	After  State `json:"after,omitempty"`
	How    How   `json:"how,omitempty"`
	// Undoable is set if the job's own abnormal end restores or deletes the dataset.
	Undoable bool `json:"undoable,omitempty"`
	// Delegated is set if the change was made by the step's own steps.
	Delegated bool `json:"delegated,omitempty"`
	// Overwritten is set if a later step replaced the content, and has since been restarted.
	Overwritten bool `json:"overwritten,omitempty"`
}

// How says in what way a step changed a dataset, if it did.
type How string

// The ways to change a dataset.
const (
	// Updated means that the new content may depend on the old.
	Updated How = ""
	// Appended means that the old content is still there, at the start.
	Appended How = "appended"
	// Rewritten means that the step replaced or removed content that it had not read.
	Rewritten How = "rewritten"
	// Read means that it changed nothing, or only files that have Uses of their own.
	Read How = "read"
)

func (u *Use) changed() bool { return u.How != Read && !u.Before.Same(u.After) }

func (s *Step) changedAny() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Uses)), (*Use).changed)
}

// SetVariables records a step's variables, given a digest of each.
func (s *Step) SetVariables(variables map[string]string, inherited func(name string) bool) {
	s.Variables = map[string]string{}
	for name, value := range variables {
		s.Environment = append(s.Environment, checksum(name, value))
		if !inherited(name) {
			s.Variables[name] = value
		}
	}
}

func checksum(name, value string) uint32 { return crc32.ChecksumIEEE([]byte(name + "=" + value)) }

// Covers reports whether the step has a Use for a file, or for the database whose index
// or journal that may be, such as NAME.1 or NAME-wal.
func (s *Step) Covers(name string) bool {
	i := strings.LastIndexAny(name, ".-")
	return s.Uses[name] != nil || i > 0 && s.Uses[name[:i]] != nil && companion().MatchString(name[i:])
}

var companion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\.\d+|-journal|-wal|-shm)$`) })

// AddUndeclared records a change to a file that was not declared. The file is in no
// checkpoint, so it matters only if the step must run again. An update then refuses the
// restart. An append only brings a warning, since most such files are logs.
func (s *Step) AddUndeclared(name string, appended bool) {
	const maxLogs = 10
	if !appended {
		s.Uses[name] = &Use{}
	} else if len(s.Logs) < maxLogs {
		s.Logs = append(s.Logs, name)
	}
}

// Printed records that a step's standard output was appended to a file. name may be empty.
func (s *Step) Printed(name string, look Look) {
	if name != "" {
		s.Output = name
		s.OutputEnd, _, _ = look(name).File()
	}
}

// outputIsCut reports whether what the step printed has gone, as when its script starts the file afresh.
func (s *Step) outputIsCut(look Look) bool {
	if s.Output == "" {
		return false
	}
	size, _, _ := look(s.Output).File()
	return size < s.OutputEnd
}

// ForgetCutOutputs is for the end of a step. What the run itself has removed is no loss.
func (r *Record) ForgetCutOutputs(look Look) {
	for _, s := range r.Steps {
		if s.current && s.outputIsCut(look) {
			s.Output, s.OutputEnd = "", 0
		}
	}
}

// Fail records that a step of the present run has ended abnormally.
func (s *Step) Fail() { s.failed = true }

// Encode returns a dataset's name in a form that JSON keeps.
func Encode(name string) string { return url.PathEscape(name) }

// Decode undoes Encode. A damaged name gives "", which leads nowhere.
func Decode(name string) string {
	name, _ = url.PathUnescape(name)
	return name
}

// Parse reads a stored record, of this release or an earlier one.
func Parse(data []byte) (*Record, error) {
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, err
	}
	for _, s := range slices.Concat(r.Steps, r.Due) {
		if s == nil || slices.Contains(slices.Collect(maps.Values(s.Uses)), nil) {
			return nil, errors.New("a step is damaged")
		}
	}
	switch {
	case r.Version > version:
		return nil, errors.New("a later release wrote it")
	case r.Version == 0:
		r.migrate()
	}
	return &r, nil
}

// migrate gives the steps of a version 0 record their Uses. That version did not
// tell inputs from outputs, so all that a step did not create counts as updated.
func (r *Record) migrate() {
	r.Version, r.NamedOnly = version, true
	before := map[string]State{}
	for _, s := range ended(r.Steps) {
		s.Uses = map[string]*Use{}
		for name, after := range s.Stamps {
			s.Uses[name] = &Use{Before: before[name], After: after}
			if before[name] == Unknown && r.Made[name] != Unknown {
				s.Uses[name].Before = Absent
			}
		}
		maps.Copy(before, s.Stamps)
	}
	for _, s := range r.Steps {
		if s.Ended == 0 {
			s.Uses = map[string]*Use{}
			for _, name := range s.Appends {
				s.Uses[name] = &Use{Before: before[name], How: Appended}
			}
		}
		s.Appends = nil
	}
}

// ended returns the steps that ended normally, in the order that they did.
func ended(steps []*Step) []*Step {
	steps = slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return s.Ended == 0 })
	slices.SortFunc(steps, func(a, b *Step) int { return a.Ended - b.Ended })
	return steps
}

// checkpoint returns the datasets as they were when the last of steps ended.
func checkpoint(steps []*Step) map[string]State {
	all := map[string]State{}
	for _, s := range ended(steps) {
		maps.Copy(all, s.Stamps)
	}
	return all
}

// Checkpoint returns the datasets as they were at the last normal end of a step.
func (r *Record) Checkpoint() map[string]State { return checkpoint(r.Steps) }

// Complete records a step's normal end. names are the datasets that it may have used.
func (r *Record) Complete(s *Step, exit int, names []string, look Look) {
	before := r.Checkpoint()
	s.Ended, s.Exit, s.Stamps = len(ended(r.Steps))+1, exit, map[string]State{}
	for _, name := range slices.AppendSeq(slices.Clone(names), maps.Keys(before)) {
		if now := look(name); now != before[name] {
			s.Stamps[name] = now
		}
	}
}

// Seal records how the steps that a daemon's death cut short have left their datasets.
// Call it before anyone else can change those. It reports whether there were any.
func (r *Record) Seal(look Look) (sealed bool) {
	for _, s := range r.Steps {
		for name, u := range s.Uses {
			// In a sysplex, the other hosts have gone on since.
			if s.Ended == 0 && s.System == "" && !r.NamedOnly && u.After == Unknown && u.How != Read {
				u.After, sealed = look(name), true
			}
		}
	}
	return sealed
}

// Ran reports whether the run had a step like s, and whether that changed a dataset.
func (r *Record) Ran(s *Step) (ran, changed bool) {
	for _, old := range r.Steps {
		if old.Name == s.Name && old.Declared == s.Declared {
			ran = true
			changed = changed || old.changedAny()
		}
	}
	return ran, changed
}

// Include adds to a step's Uses those of its own steps, which inner has recorded.
func (s *Step) Include(inner *Record, look Look) {
	merged := map[string]*Use{}
	for _, child := range inner.Steps {
		s.Nested = true
		for name, u := range child.Uses {
			merged[name] = merged[name].then(u)
		}
	}
	for name, u := range merged {
		own := s.Uses[name]
		if !u.changed() && own != nil {
			continue
		}
		if u.changed() && !u.After.Same(look(name)) { // the step's script, or its end, has changed it too
			u.How, u.After = Updated, look(name)
		}
		u.Undoable, u.Delegated = own != nil && own.Undoable, true
		s.Uses[name] = u
	}
}

// then returns the Use that u and next make together. u may be nil.
func (u *Use) then(next *Use) *Use {
	both := *next
	switch {
	case u == nil:
	case !next.changed():
		return u
	case !u.changed():
		if next.How == Rewritten {
			both.How = Updated
		}
	case u.How == Rewritten:
		both.Before, both.How = u.Before, Rewritten
	case u.How == Appended && next.How == Appended && u.After.Same(next.Before):
		both.Before = u.Before
	case u.After.Same(next.Before):
		both.Before, both.How = u.Before, Updated
	default: // someone else changed it in between
		both.Before, both.How = Unknown, Updated
	}
	return &both
}

// drop forgets steps. Their stamps pass to the next checkpoint.
func (r *Record) drop(steps []*Step) {
	carried := map[string]State{}
	place := 0
	for _, s := range ended(r.Steps) {
		maps.Copy(carried, s.Stamps)
		if !slices.Contains(steps, s) {
			place++
			s.Ended, s.Stamps, carried = place, carried, map[string]State{}
		}
	}
	r.Steps = slices.DeleteFunc(r.Steps, func(s *Step) bool { return slices.Contains(steps, s) })
}
