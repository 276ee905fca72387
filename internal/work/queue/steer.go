package queue

import (
	"context"
	"slices"
	"time"

	"dsfs/internal/common/wire"
)

// Close takes no more items. Once those it has are done, the queue runs its
// teardown and cleanup hooks.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.announce()
}

// Pause starts no more items, and waits for those that run to end. It returns
// how many have not when ctx ends.
func (q *Queue) Pause(ctx context.Context) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = true
	q.withdraw() // a paused queue is in nobody's way
	q.await(ctx, func() bool { return q.active()+len(q.publishing) == 0 || !q.paused })
	return q.active() + len(q.publishing)
}

// Resume undoes Pause.
func (q *Queue) Resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resume()
}

func (q *Queue) resume() {
	if q.paused {
		q.paused = false
		q.lend()
		q.work.Signal()
		q.changed.Broadcast()
	}
}

// Clear drops the items that have not started, and after the grace period
// kills those that still run. It waits, until ctx ends, for the workers to be
// torn down. Later items get new workers.
func (q *Queue) Clear(ctx context.Context, grace time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = q.closed || q.config.Watch
	q.endPending(wire.Cleared, wire.Ending{})
	q.announce()
	time.AfterFunc(grace, q.noteCleared)
	retiring := slices.Clone(q.slots)
	for _, s := range retiring {
		s.retired, s.broken = true, nil
		time.AfterFunc(grace, s.stop)
	}
	q.lend()
	q.work.Broadcast()
	q.await(ctx, func() bool { return !slices.ContainsFunc(retiring, func(s *slot) bool { return !s.gone }) })
}

// OnClear calls f once a Clear has reached the point of killing, unless stop is called first.
func (q *Queue) OnClear(f func()) (stop func() bool) { return context.AfterFunc(q.cleared, f) }

// AwaitFinish waits until the queue is closed, and its last hook has run.
func (q *Queue) AwaitFinish(ctx context.Context) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.await(ctx, func() bool { return q.finished })
}
