package queue

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"dsfs/internal/ctl"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/wire"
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
	dir string
	env []ctl.Text
	// hookHost runs the hooks, so that what setup starts belongs to no item.
	hookHost *worker.Process

	// The queue's lock guards these.
	process *worker.Process
	item    *item
	flushes int
	// retired is set by a clear, and gone when the teardown has run.
	retired, gone bool
	// broken is why the setup failed.
	broken error
}

// staff starts every worker that is missing and can be started. With none, the
// items cannot run.
func (q *Queue) staff() {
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
	q.staff()
	q.settle()
}

// perform runs an item, and ends it.
func (s *slot) perform(it *item) {
	q := s.q
	verdict, output, err := s.run(it)
	if errors.Is(err, worker.ErrIdleDeath) {
		q.mu.Lock()
		s.process = nil
		q.mu.Unlock()
		verdict, output, err = s.run(it)
	}
	if it.job != nil {
		it.job.Close()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if err != nil {
		s.process = nil
		verdict = worker.Verdict{Ending: worker.Ending(err), Stopped: s.ctx.Err() != nil}
	}
	s.item, it.entry = nil, verdict.Entry
	it.output.Add(output)
	q.share.release()
	if it.splits() {
		q.reclaim(s)
	}
	switch {
	case verdict.Stopped:
		q.end(it, wire.Cleared, wire.Ending{})
	case verdict.Error != "":
		q.end(it, wire.Failed, verdict.Ending)
	default:
		q.end(it, wire.Succeeded, verdict.Ending)
	}
}

// next returns the slot's next item, or nil if it is to have no more.
func (s *slot) next() *item {
	q := s.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for !s.retired && !q.drained() {
		if !q.hasWork() || !q.share.take() {
			q.share.releaseSpare()
			q.work.Wait()
			continue
		}
		if s.item = q.admit(); s.item != nil {
			q.move(s.item, wire.Running)
			if q.hasWork() {
				q.work.Signal()
			}
			return s.item
		}
		q.share.keep()
		// A long run of busy items must not keep everyone else out.
		q.mu.Unlock()
		q.mu.Lock()
	}
	q.share.releaseSpare()
	return nil
}

func (s *slot) run(it *item) (worker.Verdict, worker.Output, error) {
	q := s.q
	if s.process == nil {
		process, err := s.startProcess()
		if err != nil {
			return worker.Verdict{}, worker.Output{}, err
		}
		q.mu.Lock()
		s.process = process
		q.mu.Unlock()
	}
	task := worker.Task{
		Recipe:        it.recipe,
		Item:          wire.Item{Input: it.Input, Number: it.Number, Output: it.Output},
		Worker:        s.number,
		Workers:       q.config.Workers,
		Env:           s.env,
		DiscardOutput: q.config.DiscardOutput,
	}
	return s.process.Run(s.ctx, task, it.job, s)
}

// startProcess starts a worker process, and the first time makes its directory.
func (s *slot) startProcess() (*worker.Process, error) {
	if s.dir == "" {
		dir, err := os.MkdirTemp(spool.Dir(), "dsfs-worker-")
		if err != nil {
			return nil, spool.Explain(err)
		}
		s.dir = dir
		s.env = append(s.q.baseEnv(),
			ctl.Text(worker.EnvWorker+"="+strconv.Itoa(s.number)),
			ctl.Text(worker.EnvWorkerDir+"="+dir+"/private"))
		if err := os.Mkdir(dir+"/private", 0o700); err != nil {
			return nil, spool.Explain(err)
		}
	}
	return worker.Start(s.q.mount, s.dir)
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

// Flush makes what a running item has printed so far ready for collection.
func (q *Queue) Flush(ctx context.Context, number int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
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
