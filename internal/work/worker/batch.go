package worker

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
)

// BatchTime is how long a worker may go on starting the items of one task. It is
// also the longest that their results, and their outputs, wait for a later item.
const BatchTime = 100 * time.Millisecond

// A batch runs a task's item and those that follow it under one job, without
// waking the runner. Each item's datasets are held only from when it starts. The
// batch ends with the first item that fails, or whose successor cannot start at once.
type batch struct {
	// open ends when no more items may start: the time is up, or the runner wants
	// them back.
	open context.Context
	// name and path are those of the last program that was looked for.
	name, path string

	// mu guards the job, and aside, until open has ended.
	mu sync.Mutex
	// aside are the items whose outputs are yet to be published.
	aside []*run
}

// runBatch is execute for a batch. It also returns the last run, which is left to
// end as that of any task does.
func (r *run) runBatch(ctx context.Context) (last *run, e event, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	over := make(chan struct{})
	stop := context.AfterFunc(r.batch.open, func() {
		defer close(over)
		cancel(r.outlastBatch(ctx))
	})
	defer func() {
		cancel(nil)
		if !stop() {
			<-over
		}
	}()
	last = r
	for yielded := time.Now(); ; {
		e, err = last.execute(ctx)
		if err != nil || len(last.More) == 0 || ctx.Err() != nil {
			return last, e, err
		}
		next := last.advance(e)
		if next == nil {
			return last, e, nil
		}
		last = next
		// The runtime takes a goroutine that has run for 10 ms to be hogging, and its
		// monitor then wakes every 20 µs for a while. That costs more than this does.
		if time.Since(yielded) > 3*time.Millisecond {
			runtime.Gosched()
			yielded = time.Now()
		}
	}
}

// advance ends an item that has succeeded, and returns the run of the next, unless
// that cannot start.
func (r *run) advance(e event) *run {
	b, task := r.batch, *r.Task
	task.Item, task.More = r.More[0], r.More[1:]
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open.Err() != nil || r.output != nil && !r.mayPublishLater() || r.job.Next(task.Item.JobSpecIn(r.Queue, r.Recipe)) != nil {
		return nil
	}
	e.Next = true
	if r.output == nil {
		e.Done = r.result(nil)
	} else {
		r.postpone(&e)
		b.aside = append(b.aside, r)
	}
	r.note(e)
	return &run{worker: r.worker, Task: &task, job: r.job, batch: b}
}

// outlastBatch serves an item that is still running when its batch is over. It
// returns when ctx ends, or with the reason to kill the item.
func (r *run) outlastBatch(ctx context.Context) error {
	r.batch.mu.Lock()
	r.tell(event{Recalled: true})
	r.batch.mu.Unlock()
	if err := r.publishAside(); err != nil {
		return err
	}
	r.tell(event{Token: r.job.Token})
	guarded, stop := r.job.Guard(ctx)
	<-guarded.Done()
	if stop() {
		return ctl.ErrLost
	}
	return nil
}

// publishAside publishes the outputs that the batch has set aside, and tells the
// runner how their items ended. The error is that of the job.
func (r *run) publishAside() error {
	aside := r.batch.aside
	r.batch.aside = nil
	var entries []journal.Entry
	for _, item := range aside {
		entries = append(entries, item.entries()...)
	}
	unrecorded := r.record(entries)
	var outputs []ctl.Publish
	var ready []*run
	for _, item := range aside {
		output, err := item.publication()
		err = cmp.Or(unrecorded, err)
		if err != nil {
			item.endAside(err)
		} else {
			outputs, ready = append(outputs, output), append(ready, item)
		}
	}
	errs, err := r.job.PublishAside(outputs)
	for i, item := range ready {
		item.endAside(errs[i])
	}
	return err
}

func (r *run) endAside(err error) {
	r.output.close()
	r.publishing.Add(-1)
	r.note(event{Publishing: r.postponed, Published: r.result(err)})
}

// CanBatch reports whether an item of a map may be part of a batch.
func CanBatch(t *wire.Transform, item wire.Item) bool {
	return t != nil && t.Split == 0 && item.Holds() && item.Claim == "" && !item.Stdin && item.NewGeneration == nil
}
