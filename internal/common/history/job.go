package history

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"dsfs/internal/common/ctl"
)

// An Outcome is how a job ended.
type Outcome string

// The outcomes of a job.
const (
	Normal   Outcome = "normal"
	Abnormal Outcome = "abnormal"
	// Refused means that the job's command never ran.
	Refused Outcome = "refused"
)

// A Job is the part of an entry that only a job has. A map or queue is a job,
// and each of its failed items is a step of it.
type Job struct {
	Name string `json:"name"`
	// Named is set if the user chose the name.
	Named bool `json:"named,omitempty"`
	// Parent is the name of the job that this one is a step of.
	Parent string `json:"parent"`
	// ID tells this run from every other, and ParentID is that of its parent.
	ID       string `json:"id,omitempty"`
	ParentID string `json:"parent_id,omitempty"`
	// Exit is the exit status, or 128+N for signal N. It is -1 if not known.
	Exit       int       `json:"exit"`
	Outcome    Outcome   `json:"outcome"`
	RanSeconds float64   `json:"ran_seconds"`
	Datasets   []Dataset `json:"datasets"`
	// MoreDatasets counts those that Append left out, past maxDatasets.
	MoreDatasets int `json:"more_datasets,omitempty"`
	// Read and Wrote have the files that the job's processes used. A name that ends
	// with a slash stands for some of the files beneath that directory.
	Read  []string `json:"read,omitempty"`
	Wrote []string `json:"wrote,omitempty"`
	// Append sets each of these if a name in its list is not UTF-8. Decode puts it back.
	ReadEncoded  []ctl.Text `json:"read_encoded,omitempty"`
	WroteEncoded []ctl.Text `json:"wrote_encoded,omitempty"`
	// RolledBack is set for an atomic job whose changes were undone.
	RolledBack bool `json:"rolled_back,omitempty"`
	// Skipped is set for a step that a restart left out. Exit is its earlier status.
	Skipped bool `json:"skipped,omitempty"`
	// Items and FailedItems count those of a map or queue.
	Items       int `json:"items,omitempty"`
	FailedItems int `json:"failed_items,omitempty"`
	// Item is what a failed item was. Only root and the job's user see it.
	Item string `json:"item,omitempty"`
}

// A Dataset is one that a job declared.
type Dataset struct {
	// DD is empty for one that the job only held.
	DD   string `json:"dd"`
	Name string `json:"name"`
	// NameEncoded is set by Append if Name is not UTF-8. Decode puts it back.
	NameEncoded ctl.Text `json:"name_encoded,omitempty"`
	Mode        string   `json:"mode"`
	// Disposition is the one that was applied.
	Disposition string `json:"disposition"`
}

// maxDatasets is how many datasets an entry names.
const maxDatasets = 4096

// stored returns a copy of the job in the form that is written.
func (j Job) stored() *Job {
	kept := min(len(j.Datasets), maxDatasets)
	j.MoreDatasets += len(j.Datasets) - kept
	j.Datasets, j.Item = append([]Dataset{}, j.Datasets[:kept]...), clip(j.Item)
	for i := range j.Datasets {
		j.Datasets[i].NameEncoded = ctl.Exact(j.Datasets[i].Name)
	}
	j.ReadEncoded, j.WroteEncoded = encoded(j.Read), encoded(j.Wrote)
	return &j
}

// encoded returns names as Text if JSON would alter any, and otherwise nothing.
func encoded(names []string) (texts []ctl.Text) {
	if slices.ContainsFunc(names, func(name string) bool { return !utf8.ValidString(name) }) {
		for _, name := range names {
			texts = append(texts, ctl.Text(name))
		}
	}
	return texts
}

func decodeInto(names []string, texts []ctl.Text) {
	for i := range min(len(names), len(texts)) {
		names[i] = string(texts[i])
	}
}

// loaded makes the names of a job that has been read exact again.
func (j *Job) loaded() {
	decodeInto(j.Read, j.ReadEncoded)
	decodeInto(j.Wrote, j.WroteEncoded)
	for i := range j.Datasets {
		d := &j.Datasets[i]
		d.Name = cmp.Or(string(d.NameEncoded), d.Name)
	}
}

// redact prepares the job for another user. hide returns the name of a dataset
// as that user may see it.
func (j *Job) redact(hide func(name string) string) {
	j.Item = ""
	for _, names := range []*[]string{&j.Read, &j.Wrote} {
		for i, name := range *names {
			(*names)[i] = hide(name)
		}
		slices.Sort(*names) // the place of a hidden name would hint at it
		*names = slices.Compact(*names)
	}
	for i := range j.Datasets {
		d := &j.Datasets[i]
		d.Name, d.NameEncoded = hide(d.Name), ""
	}
}
