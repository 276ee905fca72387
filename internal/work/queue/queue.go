// Package queue is the scheduler of one work queue. It starts items as workers
// and datasets come free, and keeps what they print until it is collected.
//
// An item's job is submitted only when a worker is free for it. If its datasets
// are busy it waits in their queues, and the worker takes the next item.
package queue

import (
	"context"
	"fmt"
	"sync"

	"dsfs/internal/ctl"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/wire"
	"dsfs/internal/work/worker"
)

// A Queue is safe for concurrent use.
type Queue struct {
	config wire.Config
	mount  *ctl.Mount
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
	share  share
	lanes  lanes
	done   results

	last      int
	lastEnv   ctl.Text
	counts    wire.Counts
	bytesDone int64
	problems  []string
	journal   journal.Writer
}

type item struct {
	// Item has its Number set.
	wire.Item
	recipe *wire.Recipe
	state  wire.State
	// turn is the item's place in the order of adding.
	turn int
	// job is set from when it is submitted until the item ends.
	job    *ctl.Job
	ending wire.Ending
	// output has yet to be handed to a collector.
	output worker.Output
	entry  *journal.Entry
}

// New starts a queue. The config has its name. category is used only if the
// config has one.
func New(config wire.Config, category Category) *Queue {
	q := &Queue{
		config: config,
		mount:  &ctl.Mount{Root: string(config.Mount)},
		hooks:  wire.Recipe{Dir: config.Dir, Env: wire.Environ()},
		slots:  make([]*slot, config.Workers),
		lanes:  lanes{borrowers: make([]*slot, config.Workers)},
	}
	q.work.L, q.changed.L = &q.mu, &q.mu
	q.journal.Mount = q.mount
	if config.Category != "" {
		q.share.category = category
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.staff()
	return q
}

// Add queues items, and work on them starts at once.
func (q *Queue) Add(batch *wire.Batch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return fmt.Errorf("queue %s is closed, and takes no more items; make another with 'dsfs work new'", q.config.Name)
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
		if q.last++; spec.Number == 0 {
			spec.Number = q.last
		}
		q.queued.push(&item{Item: spec, recipe: &recipe, state: wire.Queued, turn: q.last})
	}
	q.counts.Queued += len(batch.Items)
	q.staff()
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
	}
	return &q.counts.Cleared
}

// end moves an item to its last state.
func (q *Queue) end(it *item, state wire.State, ending wire.Ending) {
	q.move(it, state)
	it.ending, it.job = ending, nil
	q.deliverInTurn(it)
	if state == wire.Failed && q.config.Halt {
		q.endPending(wire.Cleared, wire.Ending{})
	}
	q.settle()
}

// endPending ends every item that has not started.
func (q *Queue) endPending(state wire.State, ending wire.Ending) {
	q.withdraw()
	pending := q.queued
	q.queued = fifo[*item]{}
	for it := range pending.all() {
		q.end(it, state, ending)
	}
}

func (q *Queue) drained() bool { return q.closed && q.counts.Unfinished() == 0 }

// settle follows any change that someone may be waiting for.
func (q *Queue) settle() {
	q.changed.Broadcast()
	if !q.drained() || q.cleaning {
		return
	}
	q.work.Broadcast()
	if q.cleaning = !q.anySlot(func(s *slot) bool { return !s.gone }); q.cleaning {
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
