package queue

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/worker"
)

// A slot is one of the queue's workers, from its setup to its teardown. It
// outlives a worker process that dies.
type slot struct {
	q      *Queue
	number int
	// stop kills the slot's item.
	ctx  context.Context
	stop func()

	// Only the slot's goroutine uses these.
	dir *spool.WorkDir
	env []ctl.Text
	// hookHost runs the hooks, so that what setup starts belongs to no item.
	hookHost Worker

	// publishing counts the slot's items in Queue.publishing.
	publishing sync.WaitGroup

	// The queue's lock guards these.
	process Worker
	item    *item
	// ahead are the items that the worker may start next, if it has a batch.
	ahead   []*item
	pace    pace
	flushes int
	// retired is set by a clear, and gone when the teardown has run.
	retired, gone bool
	// broken is why the setup failed.
	broken error
}

// startSlots starts every worker that is missing and can be started. With none, the
// items cannot run.
func (q *Queue) startSlots() {
	var broken error
	usable := false
	for i, s := range q.slots {
		if s == nil || s.gone && s.broken == nil && q.counts.Queued+q.counts.Waiting > 0 {
			s = &slot{q: q, number: i + 1}
			s.ctx, s.stop = context.WithCancel(context.Background())
			q.slots[i] = s
			go s.serve()
		}
		if s.broken != nil {
			broken = s.broken
		} else {
			usable = true
		}
	}
	if !usable {
		q.endPending(wire.Failed, worker.Ending(fmt.Errorf("it did not run: %w", broken)))
	}
}

func (q *Queue) anySlot(is func(*slot) bool) bool {
	return slices.ContainsFunc(q.slots, func(s *slot) bool { return s != nil && is(s) })
}

func (s *slot) serve() {
	q := s.q
	err := s.setUp()
	if err == nil {
		for it := s.next(); it != nil; it = s.next() {
			s.perform(it)
		}
	}
	s.publishing.Wait()
	if s.process != nil {
		s.process.Close()
	}
	s.tearDown(err == nil)
	q.mu.Lock()
	defer q.mu.Unlock()
	s.gone = true
	if err != nil && !s.retired {
		s.broken = err
		q.problems = append(q.problems, err.Error())
	}
	q.startSlots()
	q.announce()
}

// perform runs an item, and ends it.
func (s *slot) perform(it *item) {
	q := s.q
	granted := it.Item
	if it.job != nil {
		granted = it.Granted(string(q.config.Mount), it.job.Datasets())
	}
	if q.filter != nil {
		if ending, ended := q.filter.Ended(it.recipe, granted, true); ended {
			s.skip(it, ending)
			return
		}
	}
	job, began, before := it.job, time.Now(), s.pace.items
	result, output, err := s.run(it, granted)
	if errors.Is(err, worker.ErrIdleDeath) {
		q.mu.Lock()
		s.process = nil
		q.mu.Unlock()
		result, output, err = s.run(it, granted)
	}
	if job != nil {
		job.Close()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err != nil {
		s.process = nil
		result = worker.Result{Ending: worker.Ending(err), Stopped: s.ctx.Err() != nil}
	}
	last := s.item
	s.vacate()
	s.giveBack()
	s.conclude(last, result, output)
	s.pace.each = time.Since(began) / time.Duration(s.pace.items-before)
}

// conclude ends an item that has run, once any output of it has been published.
func (s *slot) conclude(it *item, result worker.Result, output worker.Output) {
	q := s.q
	s.pace.items++
	it.output.Add(output)
	if result.Published == nil {
		q.endWith(it, result)
		return
	}
	q.publishing[it] = s
	s.publishing.Go(func() {
		result := <-result.Published
		q.mu.Lock()
		defer q.mu.Unlock()
		delete(q.publishing, it)
		q.endWith(it, result)
	})
}

// skip ends an item that has its datasets, but need not run.
func (s *slot) skip(it *item, ending wire.Ending) {
	if it.job != nil {
		_ = it.job.End(true) // it is closed, and so released, either way
	}
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.vacate()
	s.q.endFiltered(it, ending)
}

// vacate frees the slot for its next item.
func (s *slot) vacate() {
	if s.item.splits() {
		s.q.reclaim(s)
	}
	s.item = nil
	s.q.permits.release()
}

func (q *Queue) endWith(it *item, result worker.Result) {
	it.result = result
	switch {
	case result.Stopped:
		q.end(it, wire.Cleared, wire.Ending{})
	case result.Error != "":
		q.end(it, wire.Failed, result.Ending)
	default:
		q.end(it, wire.Succeeded, result.Ending)
	}
}

// next returns the slot's next item, or nil if it is to have no more.
func (s *slot) next() *item {
	q := s.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for !s.retired && !q.drained() {
		if !q.hasWork() || !q.permits.take() {
			q.permits.releaseSpare()
			q.work.Wait()
			continue
		}
		if it := s.admit(); it != nil {
			s.start(it)
			s.takeAhead()
			if q.hasWork() {
				q.work.Signal()
			}
			return s.item
		}
		q.permits.keep()
		// A long run of busy items must not keep everyone else out.
		q.mu.Unlock()
		q.mu.Lock()
	}
	q.permits.releaseSpare()
	return nil
}

func (s *slot) start(it *item) {
	s.item, it.started = it, time.Now()
	s.q.move(it, wire.Running)
}

func (s *slot) run(it *item, granted wire.Item) (worker.Result, worker.Output, error) {
	q := s.q
	if s.process == nil {
		process, err := s.startProcess()
		if err != nil {
			return worker.Result{}, worker.Output{}, err
		}
		q.mu.Lock()
		s.process = process
		q.mu.Unlock()
	}
	granted.SHR, granted.OLD = nil, nil // the worker has no use for them
	task := worker.Task{
		Recipe:        it.recipe,
		Item:          granted,
		Queue:         q.config.Name,
		Worker:        s.number,
		Workers:       q.config.Workers,
		Env:           s.env,
		DiscardOutput: q.config.DiscardOutput,
	}
	if it.job != nil {
		task.Job, task.Token = it.job.File(), it.job.Token()
	}
	for _, next := range s.ahead {
		task.More = append(task.More, next.Item)
	}
	if it.Stdin {
		task.Stream = os.Stdin
	}
	return s.process.Run(s.ctx, task, s)
}

// startProcess starts a worker process, and the first time makes its directory.
func (s *slot) startProcess() (Worker, error) {
	if s.dir == nil {
		dir, err := spool.NewWorkDir()
		if err != nil {
			return nil, err
		}
		s.dir = dir
		s.env = append(s.q.baseEnv(),
			ctl.Text(worker.EnvWorker+"="+strconv.Itoa(s.number)),
			ctl.Text(worker.EnvWorkerDir+"="+dir.Private()))
	}
	return s.q.backend.StartWorker(s.dir.Path)
}

func (q *Queue) baseEnv() []ctl.Text {
	return []ctl.Text{ctl.Text(worker.EnvQueue + "=" + q.config.Name), "DSFS_MOUNT=" + q.config.Mount}
}

// Flushed implements worker.Listener.
func (s *slot) Flushed(output worker.Output) {
	q := s.q
	q.mu.Lock()
	defer q.mu.Unlock()
	s.flushes++
	s.item.output.Add(output)
	q.changed.Broadcast()
}

// AwaitsPrinting implements worker.Listener.
func (s *slot) AwaitsPrinting() {
	q := s.q
	q.mu.Lock()
	defer q.mu.Unlock()
	s.item.awaitsPrinting = true
	q.tellPrinted()
	q.changed.Broadcast()
}

// tellPrinted lets the items end whose output has all been printed.
func (q *Queue) tellPrinted() {
	for _, s := range q.slots {
		if it := s.item; it != nil && it.awaitsPrinting && it.printing == 0 && it.output.Empty() {
			it.awaitsPrinting = false
			s.process.Printed()
		}
	}
}

// Flush makes what a running item has printed so far ready for collection.
func (q *Queue) Flush(ctx context.Context, number int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The queue knows which item a worker runs only once its batch is over.
	q.recall()
	q.await(ctx, func() bool {
		return !q.anySlot(func(s *slot) bool {
			return len(s.ahead) > 0 && (s.item.Number == number || slices.ContainsFunc(s.ahead, func(it *item) bool { return it.Number == number }))
		})
	})
	for _, s := range q.slots {
		if it := s.item; it != nil && it.Number == number && s.process != nil {
			before := s.flushes
			s.process.Flush()
			q.await(ctx, func() bool { return s.flushes != before || s.item != it })
			return nil
		}
	}
	return fmt.Errorf("item %d of queue %s is not running", number, q.config.Name)
}
