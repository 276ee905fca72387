package queue

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/worker"
)

const (
	// MaxBatch is the most that a collector is given at a time.
	MaxBatch = 256
	// maxHistory is how many collected items stay in items.json.
	maxHistory = 1000
	gatherTime = 10 * time.Millisecond
)

// results are what has ended.
type results struct {
	// notes are output that belongs to no item.
	notes fifo[worker.Output]
	ready fifo[*item]
	// In an ordered queue, early have ended ahead of their turn, and passed is
	// the last turn that has come.
	early  map[int]*item
	passed int
	// delivering have been given to a collector, who has yet to accept them.
	delivering map[*item]bool
	history    fifo[*item]
}

// deliverInTurn makes an item that has ended ready for collection.
func (q *Queue) deliverInTurn(it *item) {
	if it.state != wire.Cleared {
		q.counts.Uncollected++
	}
	d := &q.done
	if !q.config.Ordered {
		q.deliver(it)
		return
	}
	if d.early == nil {
		d.early = map[int]*item{}
	}
	for d.early[it.turn] = it; d.early[d.passed+1] != nil; delete(d.early, d.passed) {
		d.passed++
		q.deliver(d.early[d.passed])
	}
}

func (q *Queue) deliver(it *item) {
	if it.state == wire.Cleared {
		q.archive(it)
	} else {
		q.done.ready.push(it)
	}
}

func (q *Queue) archive(it *item) {
	it.output.Free()
	it.output = worker.Output{}
	q.done.history.push(it)
	if q.done.history.len() > maxHistory {
		q.done.history.pop()
	}
}

// A Delivery is a report on its way to a collector.
type Delivery struct {
	item   *item // nil for output alone
	output worker.Output
	// from is the running item that output alone has come from, if any.
	from *item
}

// Report describes the delivery.
func (d Delivery) Report() wire.Report {
	report := wire.Report{Result: d.output.Result.Size(), Stdout: d.output.Stdout.Size(), Stderr: d.output.Stderr.Size()}
	if it := d.item; it != nil {
		report.Item, report.Args, report.Then, report.Ending = it.Number, wire.Texts(it.args()), it.recipe.Then, it.ending
		if it.recipe.Transform != nil {
			report.Input = it.Input
		}
	}
	return report
}

// Result returns what the item's worker said of it.
func (d Delivery) Result() worker.Result {
	if d.item == nil {
		return worker.Result{}
	}
	return d.item.result
}

// Skipped reports whether the delivery is an item that did not need to run.
func (d Delivery) Skipped() bool { return d.item != nil && d.item.state == wire.Skipped }

// Body reads what follows the report.
func (d Delivery) Body() io.Reader {
	return spool.Reader(d.output.Result, d.output.Stdout, d.output.Stderr)
}

// A Collector takes deliveries in order, and returns how many it has taken. The
// rest go to the next collector.
type Collector func([]Delivery) (int, error)

// Collect resumes the queue, and collects from it as op says until ctx ends.
// With whole, it passes on nothing but items that have ended.
func (q *Queue) Collect(ctx context.Context, op wire.Op, whole bool, collect Collector) (wire.Outcome, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resume()
	over, most, cleared := func() bool { return q.counts.Unfinished() == 0 }, MaxBatch, q.counts.Cleared
	switch op {
	case wire.WaitOne:
		most = 1
	case wire.Sync, wire.Follow:
		q.closed = q.closed || op == wire.Sync
		q.announce()
		over = func() bool { return q.finished && len(q.done.delivering) == 0 }
	}
	// What is ready is always taken, however short the time. After that, a
	// stream of items must not keep the collector past its deadline.
	for backlog := q.done.notes.len() + q.done.ready.len(); ; {
		var batch []Delivery
		if ctx.Err() != nil && backlog < 0 && !over() || !q.await(ctx, func() bool {
			batch = q.take(most, whole)
			return len(batch) > 0 || over()
		}) {
			return wire.Outcome{TimedOut: true, Unfinished: q.counts.Unfinished()}, nil
		}
		if len(batch) == 0 {
			return q.outcome(op, cleared), nil
		}
		if err := q.handOver(batch, collect); err != nil || op == wire.WaitOne && batch[0].item != nil {
			return wire.Outcome{}, err
		}
		backlog -= len(batch)
		q.gather()
	}
}

// gather lets brief items pile up, as waking for each would slow them. Those of a
// filtered queue may be waiting for the collector.
func (q *Queue) gather() {
	if q.filter == nil && q.done.ready.len() == 0 && q.counts.Queued > 2*q.config.Workers {
		q.mu.Unlock()
		defer q.mu.Lock()
		time.Sleep(gatherTime)
	}
}

// outcome is for a collector that began when this many items had been cleared.
func (q *Queue) outcome(op wire.Op, cleared int) wire.Outcome {
	if op == wire.WaitOne {
		return wire.Outcome{}
	}
	outcome := wire.Outcome{Problems: slices.Clone(q.problems)}
	if q.config.Map {
		cleared = 0 // a map is done only if all of it is
	}
	if n := q.counts.Cleared - cleared; n > 0 {
		why := "the queue was cleared"
		if q.config.Halt && q.counts.Failed > 0 {
			why = "an earlier one failed"
		}
		outcome.Problems = append(outcome.Problems, fmt.Sprintf("%s did not finish, because %s", wire.Count(n, "item"), why))
	}
	return outcome
}

// take removes what is ready to be collected.
func (q *Queue) take(most int, whole bool) (batch []Delivery) {
	d := &q.done
	for !whole && len(batch) < most && d.notes.len() > 0 {
		batch = append(batch, Delivery{output: d.notes.pop()})
	}
	for len(batch) < most && d.ready.len() > 0 {
		it := d.ready.pop()
		if d.delivering == nil {
			d.delivering = map[*item]bool{}
		}
		d.delivering[it] = true
		batch = append(batch, Delivery{item: it, output: it.output})
	}
	if whole || len(batch) > 0 {
		return batch
	}
	// A running item has output only if it has flushed.
	for _, s := range q.slots {
		if it := s.item; it != nil && !it.output.Empty() && len(batch) < most && q.streams(it) {
			batch = append(batch, Delivery{output: it.output, from: it})
			it.output = worker.Output{}
			it.printing++
		}
	}
	q.lend()
	return batch
}

// streams reports whether a running item's output may be collected before it ends.
func (q *Queue) streams(it *item) bool {
	if q.config.Ordered {
		return it.turn == q.done.passed+1
	}
	return !it.splits() || it.Output != "" || it.awaitsPrinting // the pieces of two inputs must not mix
}

// handOver gives deliveries to a collector, and takes back those it leaves.
func (q *Queue) handOver(batch []Delivery, collect Collector) error {
	q.mu.Unlock()
	taken, err := collect(batch)
	q.mu.Lock()
	var entries []journal.Entry
	var items []*item
	var notes []worker.Output
	for i, d := range batch {
		delete(q.done.delivering, d.item)
		switch {
		case i >= taken && d.item == nil:
			notes = append(notes, d.output)
		case i >= taken:
			items = append(items, d.item)
		case d.item == nil:
			d.output.Free()
			if d.from != nil {
				d.from.printing--
			}
		default:
			q.counts.Uncollected--
			q.archive(d.item)
			if entry := d.item.result.Entry; entry != nil && !d.item.result.Journalled {
				entries = append(entries, *entry)
			}
		}
	}
	q.done.notes.unpop(notes...)
	q.done.ready.unpop(items...)
	q.tellPrinted()
	if len(entries) > 0 {
		q.backend.Journal(entries)
	}
	q.changed.Broadcast()
	return err
}
