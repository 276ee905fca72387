package queue

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/worker"
)

// A world is a Backend with no processes and no mount. Each dataset is held OLD,
// first come, first served, and a task runs until the test ends it.
type world struct {
	mu sync.Mutex
	// jobs are in the order of their submission.
	jobs []*fakeJob
	// running are the tasks by item number, with 0 for a hook.
	running map[int]*fakeTask
	// started and failed are item numbers, in order.
	started, failed []int
	workers         int
}

type fakeJob struct {
	w       *world
	name    string
	dataset ctl.Text
	granted chan struct{}
}

type fakeTask struct {
	ending chan fakeEnding
}

type fakeEnding struct {
	result worker.Result
	// death is the worker's.
	death error
}

var errDied = errors.New("the worker died")

func newWorld() *world { return &world{running: map[int]*fakeTask{}} }

// hold submits a job for a dataset.
func (w *world) hold(name string, dataset ctl.Text) *fakeJob {
	w.mu.Lock()
	defer w.mu.Unlock()
	j := &fakeJob{w: w, name: name, dataset: dataset, granted: make(chan struct{})}
	w.jobs = append(w.jobs, j)
	w.grant(dataset)
	return j
}

func (w *world) grant(dataset ctl.Text) {
	if i := slices.IndexFunc(w.jobs, func(j *fakeJob) bool { return j.dataset == dataset }); i >= 0 && w.jobs[i].Waiting() {
		close(w.jobs[i].granted)
	}
}

// jobsOf returns the jobs of the queue's items.
func (w *world) jobsOf() map[int]*fakeJob {
	w.mu.Lock()
	defer w.mu.Unlock()
	jobs := map[int]*fakeJob{}
	for _, j := range w.jobs {
		if number, err := strconv.Atoi(strings.TrimPrefix(j.name, "q/")); err == nil {
			jobs[number] = j
		}
	}
	return jobs
}

func (w *world) Submit(spec ctl.JobSpec) (Job, error) {
	return w.hold(string(spec.Name), spec.OLD[0]), nil
}

// Locks shows each waiter as blocked by the holder of its dataset.
func (w *world) Locks() (rows []ctl.Lock, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		if holder := w.jobs[slices.IndexFunc(w.jobs, func(other *fakeJob) bool { return other.dataset == j.dataset })]; holder != j {
			rows = append(rows, ctl.Lock{Job: strings.TrimPrefix(j.name, "open by "), PID: os.Getpid(), State: ctl.StateWait, BlockedBy: []string{holder.name}})
		}
	}
	return rows, nil
}

func (w *world) StartWorker(string) (Worker, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.workers++
	return fakeWorker{w}, nil
}

func (w *world) Failed(f wire.Failure) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = append(w.failed, f.Item)
}

func (*world) Journal([]journal.Entry) {}
func (*world) Acquire()                {}
func (*world) Release()                {}

func (j *fakeJob) Token() string            { return j.name }
func (j *fakeJob) Watch() <-chan struct{}   { return j.granted }
func (*fakeJob) Datasets() []ctl.Text       { return nil }
func (*fakeJob) Wait(context.Context) error { return nil }
func (*fakeJob) File() *os.File             { return nil }
func (j *fakeJob) End(bool) error           { j.Close(); return nil }

func (j *fakeJob) Waiting() bool {
	select {
	case <-j.granted:
		return false
	default:
		return true
	}
}

func (j *fakeJob) Close() {
	w := j.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if j.Waiting() {
		close(j.granted) // as the daemon's answer to End would
	}
	w.jobs = slices.DeleteFunc(w.jobs, func(other *fakeJob) bool { return other == j })
	w.grant(j.dataset)
}

type fakeWorker struct{ *world }

func (w fakeWorker) Run(ctx context.Context, task worker.Task, _ worker.Listener) (worker.Result, worker.Output, error) {
	t := &fakeTask{ending: make(chan fakeEnding)}
	w.mu.Lock()
	w.running[task.Item.Number], w.started = t, append(w.started, task.Item.Number)
	w.mu.Unlock()
	end := fakeEnding{result: worker.Result{Stopped: true}}
	select {
	case end = <-t.ending:
	case <-ctx.Done():
	}
	w.mu.Lock()
	delete(w.running, task.Item.Number)
	w.mu.Unlock()
	if end.death != nil {
		w.Close()
	}
	return end.result, worker.Output{}, end.death
}

func (fakeWorker) Flush()   {}
func (fakeWorker) Recall()  {}
func (fakeWorker) Lend(int) {}
func (fakeWorker) Printed() {}

func (w fakeWorker) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.workers--
}
