// Package activity follows the jobs and maps that are running, for the history. It
// gathers the files that their processes use, and keeps a list of them on the disk,
// so that one that dies with the daemon is not forgotten. It also remembers who last
// wrote the files that were written outside any job.
//
// Locks: Tracker.saving, then Tracker.mu. Only the first is held across a call to
// the disk, and no request waits for it.
package activity

import (
	"fmt"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/handover"
)

const (
	// saveDelay is how long the stored list may lag behind a start or an end. A job
	// that is shorter costs no write.
	saveDelay = 100 * time.Millisecond
	// refreshInterval is how often the running times and files in it are renewed.
	refreshInterval = 5 * time.Second
)

// An Actor is the maker of a call.
type Actor struct {
	Process proc.ID
	Program string
	UID     uint32
}

// A Tracker follows the runs of one mount. The nil Tracker does nothing.
type Tracker struct {
	history    *history.Log
	mountpoint string
	memory     *handover.Memory
	// lineage returns a process and its ancestors.
	lineage func(proc.ID) []proc.ID
	// busy is set while there are runs.
	busy   atomic.Bool
	saving sync.Mutex
	// closed is guarded by saving.
	closed bool

	mu      sync.Mutex
	runs    map[*Run]struct{}
	anchors proc.Anchors[*Run]
	writers writers
	// inherited has the records of the last daemon's runs, until they begin again.
	inherited map[string][]handover.Inherited[useRecord]
	// calls counts those that have been noted.
	calls uint64
	// timer runs save at due, which is zero if no save is to come.
	timer *time.Timer
	due   time.Time
}

// New returns a Tracker that keeps its list of runs in a history.
func New(log *history.Log, mountpoint string) *Tracker {
	return &Tracker{history: log, mountpoint: mountpoint, lineage: new(proc.Lineages).Of, runs: map[*Run]struct{}{}}
}

// A Run is a job or map in progress. The nil Run has used no file.
type Run struct {
	t      *Tracker
	anchor proc.ID
	entry  history.Entry
	began  time.Time
	files  files
	// output is the file that it inherited as standard output, if any.
	output string
	record handover.Record
}

// Begin follows a process and its descendants as the job that e describes.
func (t *Tracker) Begin(anchor proc.ID, e history.Entry) *Run {
	if t == nil {
		return nil
	}
	r := &Run{t: t, anchor: anchor, entry: e, began: time.Now()}
	if !r.resume() {
		r.noteInherited(unix.Stdin, Read)
		r.output = r.noteInherited(unix.Stdout, Append)
		t.keep(r)
		t.memory.Save(&r.record, useRecord{Run: e.ID, Began: r.began.UnixNano(), Output: r.output})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.runs[r] = struct{}{}
	if anchor.PID != 0 { // or it is in a pid namespace that the daemon cannot see
		t.anchors.Add(anchor, r)
	}
	t.changed()
	return r
}

// noteInherited counts a file that was opened for the job, as by "dsfs run ... <in >out".
func (r *Run) noteInherited(fd int, use Use) (name string) {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", r.anchor.PID, fd)) // or else it is not known
	if name, ok := ctl.Beneath(r.t.mountpoint, path); ok && dataset.CheckName(name) == nil {
		r.files.note(use, name)
		return name
	}
	return ""
}

// End is Stop and then Forget.
func (r *Run) End(job *history.Job) {
	r.Stop(job)
	r.Forget()
}

// Stop stops following the run, and gives its job the files that it used.
func (r *Run) Stop(job *history.Job) {
	if r == nil {
		return
	}
	t := r.t
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.runs, r)
	t.anchors.Remove(r.anchor, r)
	t.changed()
	job.Read, job.Wrote = r.files.lists()
}

// TakeBack follows the rollback of a run. The runs around it have then not written the
// undone files, unless they did so before it.
func (r *Run) TakeBack(undone func(name string) bool) {
	if r == nil {
		return
	}
	// The run has ended, so its list no longer changes.
	calls := maps.Clone(r.files.wrote.addedBy)
	maps.DeleteFunc(calls, func(name string, call uint64) bool { return call == 0 || !undone(name) })
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	for outer := range r.t.runs {
		for name, call := range calls {
			if outer.files.wrote.addedBy[name] == call {
				outer.files.wrote.remove(name)
			}
		}
	}
}

// Wants reports whether Note would keep anything of a use. If not, the caller can
// spare itself the work of naming the file and the actor.
func (t *Tracker) Wants(use Use) bool { return t != nil && (use.writes() || t.busy.Load()) }

// Note records that a call has used a file.
func (t *Tracker) Note(by Actor, use Use, name string) {
	t.apply(by, use, name, func(f *files) { f.note(use, name) })
}

// NoteRename records a rename. replaced says that the new name was in use.
func (t *Tracker) NoteRename(by Actor, from, to string, isDir, replaced bool) {
	t.apply(by, Replace, to, func(f *files) { f.rename(from, to, isDir, replaced) })
}

// apply changes the files of each run that the actor is in.
func (t *Tracker) apply(by Actor, use Use, name string, change func(*files)) {
	if t == nil {
		return
	}
	var lineage []proc.ID
	if t.busy.Load() {
		lineage = t.lineage(by.Process)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	runs := t.anchors.Around(lineage)
	t.calls++
	for _, r := range runs {
		r.files.wrote.call = t.calls
		change(&r.files)
	}
	t.keep(runs...)
	if use.writes() && len(runs) == 0 {
		t.writers.set(name, by)
	} else if use != Read {
		t.writers.forget(name)
	}
}

// Writer returns who last wrote a file, if that was outside any job, and not long ago.
func (t *Tracker) Writer(name string) (ctl.Writer, bool) {
	if t == nil {
		return ctl.Writer{}, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.writers.get(name)
}

// changed has the list saved soon. The caller has t.mu.
func (t *Tracker) changed() {
	t.busy.Store(len(t.runs) > 0)
	t.saveWithin(saveDelay)
}

func (t *Tracker) saveWithin(delay time.Duration) {
	due := time.Now().Add(delay)
	if !t.due.IsZero() && t.due.Before(due) {
		return
	}
	t.due = due
	if t.timer == nil {
		t.timer = time.AfterFunc(delay, t.save)
	} else {
		t.timer.Reset(delay)
	}
}

// save stores the list of runs. If the disk is slow, one save waits for it at a time.
func (t *Tracker) save() {
	t.saving.Lock()
	defer t.saving.Unlock()
	if !t.closed {
		t.history.SaveRunning(t.snapshot())
	}
}

func (t *Tracker) snapshot() (entries []history.Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = time.Time{}
	for r := range t.runs {
		e, job := r.entry, *r.entry.Job
		job.RanSeconds = time.Since(r.began).Round(time.Millisecond).Seconds()
		job.Read, job.Wrote = r.files.lists()
		e.Time, e.Job = r.began, &job
		entries = append(entries, e)
	}
	if len(entries) > 0 {
		t.saveWithin(refreshInterval)
	}
	return entries
}

// Close stores the list for the last time.
func (t *Tracker) Close() {
	if t == nil {
		return
	}
	stuck.Run(stuck.Patience, func() {
		t.saving.Lock()
		defer t.saving.Unlock()
		t.closed = true
		t.mu.Lock()
		pending := !t.due.IsZero()
		t.mu.Unlock()
		if pending {
			t.history.SaveRunning(t.snapshot())
		}
	})
}
