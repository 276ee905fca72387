// Package history keeps what happened on a mount: the jobs that ran, the waits
// that lasted, and the writes that were undone.
//
// Entries are lines of JSON in the backing directory. Each system appends only
// to files of its own, and a query merges those of all systems by time. A Log
// writes in the background, so trouble with the disk loses entries but never
// fails or stalls a caller.
//
// Locks: repeats.mu, then Log.mu. Neither is held across a call to the disk.
package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
)

// A Kind is what an entry tells of.
type Kind string

// The kinds of entry.
const (
	KindJob      Kind = "job"
	KindWait     Kind = "wait"
	KindSelfWait Kind = "self-wait"
	KindDeadlock Kind = "deadlock"
	KindUndone   Kind = "undone"
	// KindIncomplete is a file that a crashed writer left half written, with no rule to undo that.
	KindIncomplete Kind = "incomplete"
	// KindObserved is a wait that --on-contention observe let pass.
	KindObserved Kind = "observed"
)

// MinWait is the shortest wait that gets an entry.
const MinWait = time.Second

// An Entry is one line of the history. GlanceAt relies on the order of the fields.
type Entry struct {
	Kind Kind `json:"kind"`
	// Time is when the job or wait ended. Append sets it, and System.
	Time   time.Time `json:"time"`
	System string    `json:"system"`
	// UID, PID and Command are those of the job, the waiter or the writer.
	UID     uint32 `json:"uid"`
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command"`
	// Job is set if, and only if, the kind is KindJob.
	*Job
	// InJob names the job that a waiter or writer ran in.
	InJob string `json:"job,omitempty"`
	// Path is the dataset that was waited for or undone, and Mode is SHR or OLD.
	Path string `json:"path,omitempty"`
	// PathEncoded is set by Append if Path is not UTF-8. Decode puts it back.
	PathEncoded ctl.Text `json:"path_encoded,omitempty"`
	// Enqueue describes a named enqueue, in place of Path.
	Enqueue       string    `json:"enqueue,omitempty"`
	Mode          string    `json:"mode,omitempty"`
	WaitedSeconds float64   `json:"waited_seconds"`
	BlockedBy     []Blocker `json:"blocked_by"`
	// Ended says how a wait ended, if not with a grant: "timeout" or "cancel".
	Ended string `json:"ended,omitempty"`
	// Evidence is the grade of a self-wait: proven, private or probable.
	Evidence string `json:"evidence,omitempty"`
	// Detail is a clause that says why a job was refused, a write was undone and
	// so on. Only root and UID see it, so it may hold what UID may know.
	Detail string `json:"detail,omitempty"`
	// Repeats counts the like entries that have no line of their own.
	Repeats int `json:"repeats,omitempty"`
}

// A Blocker is a hold, or an earlier waiter, that was in a waiter's way.
type Blocker struct {
	System  string `json:"system"`
	UID     uint32 `json:"uid"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
	Job     string `json:"job,omitempty"`
	// Path is what it held, which may be a directory above the waiter's dataset.
	Path string `json:"path,omitempty"`
	Mode string `json:"mode"`
	// Queued is set if it was itself still waiting.
	Queued bool `json:"queued,omitempty"`
	// Since is when its hold, or its wait, began.
	Since time.Time `json:"since"`
	// Append is set if it had opened the file with O_APPEND.
	Append bool `json:"append,omitempty"`
	// Declared is set if a job had asked for it, so that no rule applies.
	Declared bool `json:"declared,omitempty"`
	// Own is set if it was the waiter's own process, or an ancestor of that.
	Own bool `json:"own,omitempty"`
}

// BlockerOf describes a row of the lock table, as root sees it.
func BlockerOf(row ctl.Lock) Blocker {
	b := Blocker{
		System: row.System, UID: row.UID, PID: row.PID, Command: row.Command, Job: row.Job,
		Mode: row.Mode, Queued: row.State == ctl.StateWait, Since: row.Since.UTC(), Append: row.Append, Declared: row.Declared,
	}
	if row.IsDataset() {
		b.Path = row.Name()
	}
	return b
}

// These limits keep any entry far smaller than a segment.
const (
	maxText     = 2048
	maxBlockers = 8
)

// Line returns the entry's line. It leaves what the entry points to as it was.
// Line returns the entry as it is stored, for Decode.
func (e Entry) Line() []byte {
	e.Command, e.Detail, e.PathEncoded = clip(e.Command), clip(e.Detail), ctl.Exact(e.Path)
	e.BlockedBy = append([]Blocker{}, e.BlockedBy[:min(len(e.BlockedBy), maxBlockers)]...)
	for i := range e.BlockedBy {
		e.BlockedBy[i].Command = clip(e.BlockedBy[i].Command)
	}
	if e.Job != nil {
		e.Job = e.stored()
	}
	return marshal(e)
}

func marshal[T Entry | string](v T) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // only a number that is not finite could fail, and it leaves no line
	return line.Bytes()
}

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "..."
}

// Decode reads a line of the history.
func Decode(line []byte) (Entry, error) {
	var e Entry
	if err := json.Unmarshal(line, &e); err != nil {
		return e, err
	}
	e.Path = cmp.Or(string(e.PathEncoded), e.Path)
	if e.Kind == KindJob && e.Job == nil {
		e.Job = &Job{}
	}
	if e.Job != nil {
		e.loaded()
	}
	return e, nil
}

// Failed reports whether the entry tells of something that did not succeed.
func (e Entry) Failed() bool {
	return e.Job != nil && e.Outcome != Normal || e.Kind == KindDeadlock || e.Kind == KindUndone || e.Kind == KindIncomplete || e.Ended != ""
}

// Began returns when the job was submitted, or the wait began.
func (e Entry) Began() time.Time {
	seconds := e.WaitedSeconds
	if e.Job != nil {
		seconds += e.RanSeconds
	}
	return e.Time.Add(-time.Duration(seconds * float64(time.Second)))
}

// A Viewer is a user who reads the history.
type Viewer struct {
	UID uint32
	// MaySee reports whether the user may know of another user's dataset.
	MaySee func(name string) bool
}

// redact removes what the lock tables would hide from the viewer.
func (e *Entry) redact(v *Viewer) {
	hide := func(name string) string {
		if name == "" || v.MaySee(name) {
			return name
		}
		return ctl.HiddenName
	}
	if e.UID != v.UID {
		e.Command, e.Path, e.PathEncoded, e.Detail = Program(e.Command), hide(e.Path), "", ""
		if e.Job != nil {
			e.Job.redact(hide)
		}
	}
	e.BlockedBy = slices.Clone(e.BlockedBy)
	for i := range e.BlockedBy {
		if b := &e.BlockedBy[i]; b.UID != v.UID {
			b.Command, b.Path = Program(b.Command), hide(b.Path)
		}
	}
}

// Program returns the name of the program in a command line.
func Program(command string) string {
	program, _, _ := strings.Cut(command, " ")
	return path.Base(cmp.Or(program, "?"))
}
