package queue

import (
	"time"

	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

// A worker whose items have been brief is given several at a time: a batch. They
// count as queued, and hold nothing, until the worker says that it has started
// them. It gives back those that it has not started within worker.BatchTime.
const (
	// maxAhead is how many items may follow the first of a batch.
	maxAhead = 48
	// warmUp is how many items a worker must have run for each that it is given ahead.
	warmUp = 8
)

// A pace is how quickly a worker has run its items.
type pace struct {
	items int
	// each is the mean time of those in its last task.
	each time.Duration
}

// canBatch reports whether an item may start out of its turn, and unknown to the queue.
func (q *Queue) canBatch(it *item) bool {
	c := q.config
	// A lone worker publishes each output before it starts the next item.
	return c.Map && !c.Halt && c.Category == "" && q.filter == nil && (c.Workers > 1 || it.Output == "") &&
		worker.CanBatch(it.recipe.Transform, it.Item)
}

// room returns how many items the slot's next task may have ahead. They should take
// half of the time allowed, and leave enough for the other workers.
func (s *slot) room() int {
	q := s.q
	if s.process == nil {
		return 0
	}
	return min(maxAhead, s.pace.items/warmUp, int(worker.BatchTime/2/max(s.pace.each, 1)), q.queued.len()/(2*q.config.Workers))
}

// takeAhead gives the slot the items that are to follow its own.
func (s *slot) takeAhead() {
	q := s.q
	for room := s.room(); s.item.batched && len(s.ahead) < room; {
		if next := q.queued.values()[0]; next.recipe != s.item.recipe || !q.canBatch(next) {
			return
		}
		s.ahead = append(s.ahead, q.queued.pop())
	}
}

// Next implements worker.Listener.
func (s *slot) Next(result worker.Result, output worker.Output) {
	q := s.q
	q.mu.Lock()
	defer q.mu.Unlock()
	last := s.item
	s.start(s.ahead[0])
	s.ahead = s.ahead[1:]
	s.conclude(last, result, output)
}

// Recalled implements worker.Listener.
func (s *slot) Recalled() {
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.giveBack()
}

// Holding implements worker.Listener.
func (s *slot) Holding(token string) {
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.item.token = token
}

// giveBack returns to the queue the items that the slot's worker will not start.
func (s *slot) giveBack() {
	q, ahead := s.q, s.ahead
	s.ahead = nil
	if len(ahead) == 0 {
		return
	}
	if s.retired {
		for _, it := range ahead {
			q.end(it, wire.Cleared, wire.Ending{})
		}
		return
	}
	q.queued.unpop(ahead...)
	q.work.Signal()
	q.changed.Broadcast()
}

// recall asks the workers to start no more of the items that they have ahead.
func (q *Queue) recall() {
	for _, s := range q.slots {
		if len(s.ahead) > 0 && s.process != nil {
			s.process.Recall()
		}
	}
}
