// Package worker runs items. A worker is a process that anchors one item's job
// at a time: it adopts the holds, and as a subreaper it stays the ancestor of
// everything that the item starts. Serve is that process, and Process is the
// runner's handle on it.
//
// Lock order: batch.mu or worker.mu, then children.mu or worker.telling, then link.sending.
package worker

import (
	"os"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
)

// Command is the hidden subcommand of dsfs that calls Serve.
const Command = "work-worker"

// A Task is an item or a hook.
type Task struct {
	// Recipe is left out of the message if it is that of the last task.
	Recipe *wire.Recipe `json:"recipe,omitempty"`
	// Item has its Number set, unless it is a hook's.
	Item wire.Item `json:"item"`
	// More are the items that may follow it as a batch, in the queue called Queue.
	More  []wire.Item `json:"more,omitempty"`
	Queue string      `json:"queue,omitempty"`
	// Worker is this worker's number, out of Workers.
	Worker  int `json:"worker,omitempty"`
	Workers int `json:"workers,omitempty"`
	// Env overrides the recipe's.
	Env           []ctl.Text `json:"env,omitempty"`
	DiscardOutput bool       `json:"discard_output,omitempty"`
	// Keep lets the processes that the task leaves behind live as long as the
	// worker does.
	Keep bool `json:"keep,omitempty"`

	// Job is the descriptor of the task's job, if it holds anything. The worker
	// ends the job, and adopts it unless Adopted says that its runner has.
	Job     *os.File `json:"-"`
	Adopted bool     `json:"adopted,omitempty"`
	// Token is that of the job.
	Token string `json:"token,omitempty"`
	// Stream is a map's input, if that is not a file.
	Stream *os.File `json:"-"`
	// Commit, if set, is a pipe that gives one byte if Stream was whole. A stream's
	// end does not show that, since its writer may have been killed.
	Commit *os.File `json:"-"`

	// environ is the environment that the task's items share, once one has needed it.
	environ []string
}

// files returns the fields that are sent as descriptors.
func (t *Task) files() [3]**os.File { return [...]**os.File{&t.Job, &t.Stream, &t.Commit} }

func (t *Task) closeStreams() {
	for _, file := range []*os.File{t.Stream, t.Commit} {
		if file != nil {
			_ = file.Close() // they were only read
		}
	}
}

// An order goes from the runner to the worker. One that is empty dismisses it.
type order struct {
	// Start comes first, with the spool files for output and for errors, and the
	// socket for notes.
	Start *start `json:"start,omitempty"`
	// Task comes with those of its files that Has marks.
	Task  *Task   `json:"task,omitempty"`
	Has   [3]bool `json:"has,omitzero"`
	Stop  bool    `json:"stop,omitempty"`
	Flush bool    `json:"flush,omitempty"`
	// Recall ends the batch in progress, or the one that is on its way.
	Recall bool `json:"recall,omitempty"`
	// Lane answers event.Borrow with the number of a free worker.
	Lane int `json:"lane,omitempty"`
	// Printed answers event.AwaitsPrinting.
	Printed bool `json:"printed,omitempty"`

	Files int `json:"files,omitempty"`
}

type start struct {
	Mount ctl.Text `json:"mount"`
	// Dir is the worker's to use, and to remove if the runner dies.
	Dir ctl.Text `json:"dir"`
}

// An event goes from the worker to the runner.
type event struct {
	// Notes is how many events come before this one, on the socket for notes. The
	// runner reads that only when told to, so writing to it wakes no one.
	Notes int `json:"notes,omitempty"`
	// Mark answers Start.
	Mark uint64 `json:"mark,omitempty"`
	// Borrow asks for a lane in which to run a piece, and Return gives one
	// back. Bytes is how much more of the input is done.
	Borrow bool  `json:"borrow,omitempty"`
	Return int   `json:"return,omitempty"`
	Bytes  int64 `json:"bytes,omitempty"`
	// Flushed and Done hand over output.
	Flushed bool       `json:"flushed,omitempty"`
	Done    *Result    `json:"done,omitempty"`
	Stdout  spool.Span `json:"stdout,omitzero"`
	Stderr  spool.Span `json:"stderr,omitzero"`
	Result  spool.Span `json:"result,omitzero"`
	// AwaitsPrinting comes with Flushed if the task cannot end until all its output
	// has been printed.
	AwaitsPrinting bool `json:"awaits_printing,omitempty"`
	// Next comes with Done if the next item of the batch has begun. Recalled says
	// that no more will, and Token then names the hold of the one that still runs.
	Next     bool   `json:"next,omitempty"`
	Recalled bool   `json:"recalled,omitempty"`
	Token    string `json:"token,omitempty"`
	// Publishing comes with Done if the task's output has yet to be published.
	// A later event then has the same number, and the task's real result.
	Publishing int     `json:"publishing,omitempty"`
	Published  *Result `json:"published,omitempty"`
}

// A Result is how a task ended.
type Result struct {
	wire.Ending
	// Stopped says that it was killed on the runner's order.
	Stopped bool `json:"stopped,omitempty"`
	// Incurable says that running it again would fail in the same way.
	Incurable bool `json:"incurable,omitempty"`
	// Partial says that some of its output is kept for --resume.
	Partial bool `json:"partial,omitempty"`
	// Entry shows that the item is done. Unless it is Journalled already, it
	// belongs in the journal once the output has been printed.
	Entry      *journal.Entry `json:"entry,omitempty"`
	Journalled bool           `json:"journalled,omitempty"`
	// Published is set if the worker is free, but the task's output is still on its
	// way to the disk. It gives the result that replaces this one.
	Published <-chan Result `json:"-"`
}

// Output is what a task has printed, and its result.
type Output struct {
	Result, Stdout, Stderr spool.Text
}

// Add appends more output.
func (o *Output) Add(more Output) {
	o.Result = append(o.Result, more.Result...)
	o.Stdout = append(o.Stdout, more.Stdout...)
	o.Stderr = append(o.Stderr, more.Stderr...)
}

// Empty reports whether there is none.
func (o Output) Empty() bool { return len(o.Result)+len(o.Stdout)+len(o.Stderr) == 0 }

// Free gives its space back to the disk.
func (o Output) Free() {
	o.Result.Free()
	o.Stdout.Free()
	o.Stderr.Free()
}
