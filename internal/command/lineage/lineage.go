// Package lineage finds in the history which jobs and inputs made a file, and what
// was made from it.
package lineage

import (
	"path"
	"slices"
	"strings"
	"time"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// A File is a node of the tree.
type File struct {
	Path string `json:"path"`
	// PathEncoded is set if Path is not UTF-8.
	PathEncoded ctl.Text `json:"path_encoded,omitempty"`
	// Modified is zero for a directory, and for a file that is gone or cannot be seen.
	Modified time.Time `json:"modified,omitzero"`
	// OlderThan has the inputs of the job that made the file which have changed since.
	OlderThan []string `json:"older_than,omitempty"`
	// Writer is set if the file's last write is known to have been outside any job.
	Writer *ctl.Writer `json:"writer,omitempty"`
	// Repeated is set if the file is shown, with its jobs, earlier in the tree.
	Repeated bool `json:"repeated,omitempty"`
	// Jobs has the job that made the file, or going down, those that read it.
	Jobs []*Job `json:"jobs,omitempty"`
}

// A Job is one run.
type Job struct {
	Name    string          `json:"name"`
	ID      string          `json:"id"`
	UID     uint32          `json:"uid"`
	Ended   time.Time       `json:"ended"`
	Outcome history.Outcome `json:"outcome"`
	// Repeated is set if the run is shown, with its files, earlier in the tree.
	Repeated bool `json:"repeated,omitempty"`
	// Files has the job's inputs, or going down, its outputs.
	Files []*File `json:"files,omitempty"`
}

// slack allows for the coarse clock of files' times, and for that of a file server.
const slack = 2 * time.Second

// An Index has the jobs of the history by the files that they used.
type Index struct {
	identify func(name string) ctl.Identity
	known    map[string]ctl.Identity
	// readers and writers have the runs in order of their ends.
	readers, writers map[string][]*history.Entry
	// parents has the job of each step, and rolledBack the jobs whose changes were undone.
	// The keys are ids.
	parents    map[string]string
	rolledBack map[string]bool
	// shownFiles and shownRuns keep a tree finite.
	shownFiles map[string]bool
	shownRuns  map[*history.Entry]bool
}

// NewIndex returns an empty Index, for one tree. identify describes a file as it is
// now, and returns the zero value for one that it cannot.
func NewIndex(identify func(name string) ctl.Identity) *Index {
	return &Index{
		identify: identify, known: map[string]ctl.Identity{},
		readers: map[string][]*history.Entry{}, writers: map[string][]*history.Entry{},
		parents: map[string]string{}, rolledBack: map[string]bool{},
		shownFiles: map[string]bool{}, shownRuns: map[*history.Entry]bool{},
	}
}

// Add takes in an entry of the history, which must come oldest first.
func (x *Index) Add(e history.Entry) {
	if e.Job == nil {
		return
	}
	if e.ParentID != "" {
		x.parents[e.ID] = e.ParentID
	}
	if e.RolledBack {
		x.rolledBack[e.ID] = true
	}
	if len(e.Wrote) == 0 {
		return
	}
	undone := map[string]bool{}
	for _, d := range e.Datasets {
		undone[d.Name] = d.Disposition != string(dataset.Keep) && d.Disposition != string(dataset.Failed)
	}
	e.Wrote = slices.DeleteFunc(e.Wrote, func(name string) bool {
		for !undone[name] && path.Dir(name) != name { // a whole directory may have been restored
			name = path.Dir(name)
		}
		return undone[name]
	})
	for _, name := range e.Read {
		x.readers[name] = append(x.readers[name], &e)
	}
	for _, name := range e.Wrote {
		x.writers[name] = append(x.writers[name], &e)
	}
}

// Up returns the tree of the jobs and inputs that made a file.
func (x *Index) Up(name string) *File { return x.up(name, nil) }

// up describes a file as the run that read it found it, or if that is nil, as it is now.
func (x *Index) up(name string, reader *history.Entry) *File {
	f := x.file(name)
	maker := x.maker(name, reader)
	if maker == nil || f.Repeated {
		return f
	}
	f.Writer, f.OlderThan = nil, x.changedInputs(name, maker)
	f.Jobs = []*Job{x.job(maker, maker.Read, name, func(input string) *File { return x.up(input, maker) })}
	return f
}

// Down returns the tree of the jobs that read a file, and of what they made.
func (x *Index) Down(name string) *File {
	f := x.file(name)
	if maker := x.maker(name, nil); maker != nil {
		f.OlderThan = x.changedInputs(name, maker)
	}
	if f.Repeated {
		return f
	}
	for _, run := range x.runsWith(x.readers, name) {
		// What has been written again, or removed, no longer comes from this run.
		current := slices.DeleteFunc(slices.Clone(run.Wrote), func(output string) bool {
			return output == name || x.maker(output, nil) != run || x.stat(output).Inode == 0 && !strings.HasSuffix(output, "/")
		})
		if len(current) > 0 {
			f.Jobs = append(f.Jobs, x.job(run, current, name, x.Down))
		}
	}
	return f
}

func (x *Index) file(name string) *File {
	id := x.stat(name)
	f := &File{Path: name, PathEncoded: ctl.Exact(name), Modified: id.Modified, Writer: id.Writer}
	f.Repeated = x.shownFiles[name]
	x.shownFiles[name] = name != ctl.HiddenName
	return f
}

// job describes a run with some of its files, but for the one that led to it.
func (x *Index) job(run *history.Entry, names []string, from string, describe func(string) *File) *Job {
	j := &Job{Name: run.Name, ID: run.ID, UID: run.UID, Ended: run.Time, Outcome: run.Outcome, Repeated: x.shownRuns[run]}
	x.shownRuns[run] = true
	for _, name := range names {
		if name != from && !j.Repeated {
			j.Files = append(j.Files, describe(name))
		}
	}
	return j
}

func (x *Index) stat(name string) ctl.Identity {
	id, ok := x.known[name]
	if !ok && name != ctl.HiddenName {
		id = x.identify(name)
		x.known[name] = id
	}
	return id
}

// runsWith returns the runs that list a name, or a directory that may stand for it.
func (x *Index) runsWith(lists map[string][]*history.Entry, name string) []*history.Entry {
	if name == ctl.HiddenName {
		return nil
	}
	runs := slices.Concat(lists[name], lists["./"])
	for i := range len(name) - 1 {
		if name[i] == '/' {
			runs = append(runs, lists[name[:i+1]]...)
		}
	}
	runs = slices.DeleteFunc(runs, x.isUndone)
	slices.SortStableFunc(runs, func(a, b *history.Entry) int { return a.Time.Compare(b.Time) })
	return slices.Compact(runs)
}

// isUndone reports whether a run was rolled back, alone or with a job around it.
func (x *Index) isUndone(run *history.Entry) bool {
	id := run.ID
	for range len(x.parents) + 1 { // a damaged history could have a loop
		if id == "" || x.rolledBack[id] {
			break
		}
		id = x.parents[id]
	}
	return x.rolledBack[id]
}

// maker returns the run that last wrote a file before reader ended, or if reader is
// nil, the one whose content the file has now. It returns nil if no job's write is that.
func (x *Index) maker(name string, reader *history.Entry) (maker *history.Entry) {
	id := x.stat(name)
	for _, run := range slices.Backward(x.runsWith(x.writers, name)) {
		during := id.Modified.After(run.Began().Add(-slack)) && id.Modified.Before(run.Time.Add(slack))
		switch {
		case reader != nil && !run.Time.Before(reader.Time):
		case !during && !slices.Contains(run.Wrote, name): // only its directory is listed
		case maker == nil:
			maker = run
		case run.ParentID == "" || run.ParentID != maker.ID:
		case !id.Modified.After(run.Time.Add(slack)) || id.Modified.After(maker.Time.Add(slack)):
			maker = run // a step says more than its job, unless the job wrote after it
		}
	}
	if maker == nil {
		return nil
	}
	written, after := id.Modified, maker.Time.Add(slack)
	if id.Writer != nil {
		written, after = id.Writer.Time, maker.Time
	}
	if written.After(after) && (reader == nil || written.Before(reader.Time)) {
		return nil
	}
	return maker
}

// changedInputs returns those of a run's inputs that are newer than its output.
func (x *Index) changedInputs(output string, run *history.Entry) (newer []string) {
	made := x.stat(output).Modified
	for _, input := range run.Read {
		changed := x.stat(input).Modified
		// A job may update an input after it has written the output.
		own := slices.Contains(run.Wrote, input) && !changed.After(run.Time)
		if !made.IsZero() && changed.After(made) && changed.After(run.Began()) && !own {
			newer = append(newer, input)
		}
	}
	return newer
}
