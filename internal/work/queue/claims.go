package queue

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

const (
	// maxClaims is how many items have a place in the lock queues at once.
	// Each takes a thread and a descriptor.
	maxClaims = 256
	// reviewInterval is the least time between reviews of the claims.
	reviewInterval = 500 * time.Millisecond
)

// claims are the items that found their datasets busy.
type claims struct {
	// waiting are in the lock queues, and granted have only a worker to wait for.
	waiting map[*item]bool
	granted fifo[*item]
	// overflow came when there were too many. Each gets a place in its turn.
	overflow  fifo[*item]
	reviewing bool
	// overflowCost is the time spent on overflow since the last review.
	overflowCost time.Duration
}

func (c *claims) full() bool { return len(c.waiting)+c.granted.len() >= maxClaims }

// isBehindOwn reports whether an item wants a dataset that a waiting one wants OLD.
func (c *claims) isBehindOwn(it *item) bool {
	for ahead := range c.waiting {
		for _, name := range ahead.OLD {
			if slices.Contains(it.OLD, name) || slices.Contains(it.SHR, name) {
				return true
			}
		}
	}
	return false
}

// hasWork reports whether admit has anything to try.
func (q *Queue) hasWork() bool {
	c := &q.claims
	return !q.paused && (c.granted.len() > 0 || q.queued.len() > 0 || c.overflow.len() > 0 && !c.full())
}

// admit returns the next item if it can start. If not, the item is left to
// wait for its datasets.
func (s *slot) admit() *item {
	q := s.q
	c := &q.claims
	var it *item
	switch {
	case c.granted.len() > 0:
		return c.granted.pop()
	case c.overflow.len() > 0 && !c.full():
		it = c.overflow.pop()
	default:
		it = q.queued.pop()
	}
	if q.filter != nil {
		if ending, ended := q.filter.Ended(it.recipe, it.Item, false); ended {
			q.endFiltered(it, ending)
			return nil
		}
	}
	if !it.Holds() {
		return it
	}
	began := time.Now()
	if c.full() && c.isBehindOwn(it) { // there is no need to ask
		c.overflow.push(it)
		c.overflowCost += time.Since(began)
		q.move(it, wire.Waiting)
		q.scheduleReview()
		return nil
	}
	// Submit does not wait, and the lock keeps the items in their order.
	spec := it.JobSpecIn(q.config.Name, it.recipe)
	spec.Batch = q.canBatch(it) && s.room() > 0
	job, err := q.backend.Submit(spec)
	it.batched = spec.Batch
	switch {
	case err != nil:
		q.end(it, wire.Failed, worker.Ending(err))
		return nil
	case !job.Waiting():
		it.job = job
		return it
	case it.Claim != "" && !it.passedOver && q.queued.len() > 0:
		// Another runner probably has it, and will be done by its next turn.
		_ = job.End(true) // it is closed, and so withdrawn, either way
		it.passedOver = true
		q.queued.push(it)
		return nil
	case c.full():
		_ = job.End(true) // it is closed, and so withdrawn, either way
		c.overflow.push(it)
		c.overflowCost += time.Since(began)
	default:
		it.job = job
		q.watch(it)
	}
	q.move(it, wire.Waiting)
	q.scheduleReview()
	return nil
}

func (it *item) args() []string {
	return it.recipe.Args(template.Values{Input: string(it.Input), Number: it.Number})
}

// watch makes an item ready when its job is granted.
func (q *Queue) watch(it *item) {
	c, job := &q.claims, it.job
	if c.waiting == nil {
		c.waiting = map[*item]bool{}
	}
	c.waiting[it] = true
	news := job.Watch()
	go func() {
		<-news
		q.mu.Lock()
		defer q.mu.Unlock()
		if it.job != job {
			return // withdrawn
		}
		delete(c.waiting, it)
		if err := job.Wait(context.Background()); err != nil {
			job.Close()
			q.end(it, wire.Failed, worker.Ending(err))
		} else {
			c.granted.push(it)
		}
		q.work.Signal()
	}()
}

// withdraw gives up every claim, and puts the items back at the head of the queue.
func (q *Queue) withdraw() {
	c := &q.claims
	q.recall()
	items := slices.Concat(slices.Collect(maps.Keys(c.waiting)), c.granted.values(), c.overflow.values())
	c.waiting, c.granted, c.overflow = nil, fifo[*item]{}, fifo[*item]{}
	q.requeue(items)
}

func (q *Queue) requeue(items []*item) {
	slices.SortFunc(items, func(a, b *item) int { return cmp.Compare(a.turn, b.turn) })
	// Last first, so that none is granted by the going of the one ahead.
	for _, it := range slices.Backward(items) {
		if it.job != nil {
			_ = it.job.End(true) // it is closed, and so withdrawn, either way
			it.job = nil
		}
		q.move(it, wire.Queued)
	}
	q.queued.unpop(items...)
}

func (q *Queue) scheduleReview() {
	if c := &q.claims; !c.reviewing && q.counts.Waiting > 0 {
		c.reviewing = true
		time.AfterFunc(reviewInterval, q.review)
	}
}

// review ends the two waits that nothing else would.
func (q *Queue) review() {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := &q.claims
	// The datasets of an item with no place in their queues may be free by now.
	// Asking again takes at most a tenth of the time.
	c.overflowCost = max(c.overflowCost-reviewInterval/10, 0)
	if c.overflowCost == 0 && q.queued.len() == 0 {
		q.requeue(c.overflow.values())
		c.overflow = fifo[*item]{}
	}
	// A running item may open a dataset that is granted to an item which
	// waits for its worker.
	if c.granted.len() > 0 {
		q.yieldToRunning()
	}
	c.reviewing = false
	q.scheduleReview()
	q.work.Signal()
}

// yieldToRunning gives back the grants that are in anyone's way, if a running
// item is waiting: perhaps for them, or for someone who waits for them.
func (q *Queue) yieldToRunning() {
	rows, _ := q.backend.Locks() // if the daemon has gone, the runner will see that
	inTheWay := map[string]bool{}
	stuck := false
	for _, row := range rows {
		for _, token := range row.BlockedBy {
			inTheWay[token] = true
		}
		stuck = stuck || row.State == ctl.StateWait && q.isRunning(row)
	}
	if !stuck {
		return
	}
	var yielding []*item
	q.claims.granted.remove(func(it *item) bool {
		if inTheWay[it.job.Token()] {
			yielding = append(yielding, it)
		}
		return inTheWay[it.job.Token()]
	})
	q.requeue(yielding)
}

// isRunning reports whether a row of the lock table is a running item's.
func (q *Queue) isRunning(row ctl.Lock) bool {
	self := os.Getpid()
	// Pids mean nothing if the daemon is in another namespace, and names
	// nothing if the item holds no dataset.
	return q.anySlot(func(s *slot) bool { return s.item != nil && row.Job == wire.ItemName(q.config.Name, s.item.Number) }) ||
		row.PID != self && slices.ContainsFunc(proc.Lineage(row.PID), func(id proc.ID) bool { return id.PID == self })
}
