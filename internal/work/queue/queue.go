// Package queue is the scheduler of one work queue. It starts items as workers
// and datasets come free, and keeps what they print until it is collected.
//
// An item's job is submitted only when a worker is free for it. If its datasets
// are busy it waits in their queues, and the worker takes the next item.
//
// Queue.mu is the only lock. It is held across the calls of the Backend, none of
// which waits for a dataset, but never while a task runs or a collector prints.
package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

// ErrClosed is the cause of an Add that comes too late.
var ErrClosed = errors.New("closed")

// A Queue is safe for concurrent use.
type Queue struct {
	config  wire.Config
	backend Backend
	// filter may be nil.
	filter Filter
	// hooks is a recipe with no command.
	hooks wire.Recipe

	mu sync.Mutex
	// work wakes an idle worker, and changed everything else that waits.
	work, changed sync.Cond

	paused, closed bool
	// cleaning is set when the last worker has gone, and finished when the
	// cleanup hook has run.
	cleaning, finished bool

	// An item moves from queued, perhaps by way of claims, to a slot, and then
	// to done.
	queued fifo[*item]
	claims claims
	slots  []*slot
	// publishing have left their slots, and wait for their outputs to reach the disk.
	publishing map[*item]*slot
	permits    permits
	lanes      lanes
	done       results

	last      int
	lastEnv   ctl.Text
	counts    wire.Counts
	bytesDone int64
	problems  []string

	// cleared ends with the grace period of the first Clear.
	cleared     context.Context
	noteCleared func()
}

type item struct {
	// Item has its Number set.
	wire.Item
	recipe *wire.Recipe
	state  wire.State
	// turn is the item's place in the order of adding.
	turn int
	// job is set from when it is submitted until the item ends.
	job Job
	// batched says that other items may follow it under that job. Such an item has
	// no job of its own, but a token if it runs for long.
	batched bool
	token   string
	// started is zero unless it has been given to a worker.
	started time.Time
	ending  wire.Ending
	// output has yet to be handed to a collector.
	output worker.Output
	// result is what its worker said of it.
	result worker.Result
	// filtered says that the Filter ended it, and passedOver that it has been
	// sent to the back of the queue.
	filtered, passedOver bool
	// printing counts its deliveries that a collector has while it runs. awaitsPrinting
	// says that it cannot end until those, and all its other output, have been printed.
	printing       int
	awaitsPrinting bool
}

// New starts a queue. The config has its name, and filter may be nil.
func New(config wire.Config, backend Backend, filter Filter) *Queue {
	q := &Queue{
		config:     config,
		backend:    backend,
		filter:     filter,
		hooks:      wire.Recipe{Dir: config.Dir, Env: wire.Environ()},
		publishing: map[*item]*slot{},
		slots:      make([]*slot, config.Workers),
		lanes:      lanes{borrowers: make([]*slot, config.Workers)},
	}
	q.cleared, q.noteCleared = context.WithCancel(context.Background())
	q.work.L, q.changed.L = &q.mu, &q.mu
	if config.Category != "" {
		q.permits.category = backend
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.startSlots()
	return q
}

// Add queues items, and work on them starts at once.
func (q *Queue) Add(batch *wire.Batch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return fmt.Errorf("queue %s is %w, and takes no more items; make another with 'dsfs work new'", q.config.Name, ErrClosed)
	}
	if q.counts.Unfinished()+q.counts.Uncollected+len(batch.Items) > wire.MaxItems {
		return fmt.Errorf("queue %s is full, at %d items; collect some with 'dsfs work wait'", q.config.Name, wire.MaxItems)
	}
	// Items that are queued one by one mostly have the same environment.
	recipe := batch.Recipe
	if recipe.Env != q.lastEnv {
		q.lastEnv = recipe.Env
	}
	recipe.Env = q.lastEnv
	for _, spec := range batch.Items {
		q.last++
		if spec.Number == 0 {
			spec.Number = q.last
		}
		q.queued.push(&item{Item: spec, recipe: &recipe, state: wire.Queued, turn: q.last})
	}
	q.counts.Queued += len(batch.Items)
	q.startSlots()
	q.work.Signal()
	return nil
}

// move changes an item's state.
func (q *Queue) move(it *item, to wire.State) {
	*q.counter(it.state)--
	*q.counter(to)++
	it.state = to
}

func (q *Queue) counter(state wire.State) *int {
	switch state {
	case wire.Queued:
		return &q.counts.Queued
	case wire.Waiting:
		return &q.counts.Waiting
	case wire.Running:
		return &q.counts.Running
	case wire.Succeeded:
		return &q.counts.Succeeded
	case wire.Failed:
		return &q.counts.Failed
	case wire.Skipped:
		return &q.counts.Skipped
	}
	return &q.counts.Cleared
}

// end moves an item to its last state.
func (q *Queue) end(it *item, state wire.State, ending wire.Ending) {
	q.move(it, state)
	it.ending, it.job, it.token = ending, nil, ""
	if state == wire.Failed && !it.filtered {
		q.backend.Failed(it.failure())
	}
	q.deliverInTurn(it)
	if state == wire.Failed && q.config.Halt {
		q.closed = q.closed || q.config.Watch
		q.endPending(wire.Cleared, wire.Ending{})
	}
	q.announce()
}

// failure describes an item that has failed, within the size of a wire.Signal.
func (it *item) failure() wire.Failure {
	const mostNames = 8
	spec := it.JobSpec()
	f := wire.Failure{
		Item: it.Number, Input: wire.Clip(string(it.Input)), Command: wire.Clip(strings.Join(it.args(), " ")), Ending: it.ending,
		SHR: spec.SHR[:min(len(spec.SHR), mostNames)], OLD: spec.OLD[:min(len(spec.OLD), mostNames)],
	}
	f.Error = wire.Clip(f.Error)
	if !it.started.IsZero() {
		f.Ran = time.Since(it.started)
	}
	return f
}

// endFiltered ends an item that the Filter has found to be dealt with.
func (q *Queue) endFiltered(it *item, ending wire.Ending) {
	it.filtered = true
	if ending.Error != "" {
		q.end(it, wire.Failed, ending)
	} else {
		q.end(it, wire.Skipped, ending)
	}
}

// endPending ends every item that has not started.
func (q *Queue) endPending(state wire.State, ending wire.Ending) {
	q.withdraw()
	pending := q.queued
	q.queued = fifo[*item]{}
	for _, it := range pending.values() {
		q.end(it, state, ending)
	}
}

func (q *Queue) drained() bool { return q.closed && q.counts.Unfinished() == 0 }

// announce wakes whoever waits for a change, and starts the cleanup when that is due.
func (q *Queue) announce() {
	q.changed.Broadcast()
	if !q.drained() || q.cleaning {
		return
	}
	q.work.Broadcast()
	q.cleaning = !q.anySlot(func(s *slot) bool { return !s.gone })
	if q.cleaning {
		go q.cleanUp()
	}
}

// await waits, with the queue locked, until done or the end of ctx. It reports
// which came first.
func (q *Queue) await(ctx context.Context, done func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.changed.Broadcast()
	})()
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		q.changed.Wait()
	}
	return true
}
