package queue

import (
	"context"
	"os"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/worker"
)

// A Backend is all that a queue uses outside its own process: the daemon, and
// worker processes. Every method but StartWorker is called with the queue locked.
type Backend interface {
	// Submit queues a job, and does not wait for its grant.
	Submit(ctl.JobSpec) (Job, error)
	// Locks returns the lock table.
	Locks() ([]ctl.Lock, error)
	// StartWorker starts a worker, which keeps its files in dir.
	StartWorker(dir string) (Worker, error)
	// Journal records items whose output has been printed, for --resume.
	Journal([]journal.Entry)
	// Failed records an item in the history.
	Failed(wire.Failure)
	// Acquire asks the queue's category for a call of Queue.Grant, and Release
	// undoes one.
	Acquire()
	Release()
}

// A Job is an item's request for its datasets, as a ctl.Job is.
type Job interface {
	Token() string
	// Datasets has the names of the job's generations, once it is granted.
	Datasets() []ctl.Text
	Waiting() bool
	Watch() <-chan struct{}
	Wait(context.Context) error
	File() *os.File
	End(abnormal bool) error
	Close()
}

// A Worker runs one task at a time, as a worker.Process does.
type Worker interface {
	Run(context.Context, worker.Task, worker.Listener) (worker.Result, worker.Output, error)
	Flush()
	Recall()
	Lend(lane int)
	Printed()
	Close()
}

// A Filter finds the items that need not run.
type Filter interface {
	// Ended reports whether an item has been dealt with, and if so how it ended.
	// It is asked before the item's datasets are requested, to save that cost,
	// and again when they are held. Only the second answer can be relied on to
	// stay true.
	Ended(recipe *wire.Recipe, item wire.Item, held bool) (wire.Ending, bool)
}
