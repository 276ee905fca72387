package queue

import "slices"

// lanes share the queue's number of workers among the pieces of the inputs that
// are being split.
type lanes struct {
	// borrowers[i] runs a piece in lane i+1, unless it is nil.
	borrowers []*slot
	askers    []*slot
}

// Borrow implements worker.Listener.
func (s *slot) Borrow() {
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.q.lanes.askers = append(s.q.lanes.askers, s)
	s.q.lend()
}

// Return implements worker.Listener.
func (s *slot) Return(lane int, bytesDone int64) {
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.q.lanes.borrowers[lane-1] = nil
	s.q.bytesDone += bytesDone
	s.q.lend()
	s.q.changed.Broadcast()
}

// maxBacklog is how far a split input's printed output may get ahead of a
// collector that is in the same process, as when map writes to a slow pipe.
const maxBacklog = 32 << 20

// lend gives the free lanes to the slots that have asked, in turn.
func (q *Queue) lend() {
	l := &q.lanes
	for {
		free, next := slices.Index(l.borrowers, nil), slices.IndexFunc(l.askers, q.mayBorrow)
		if free < 0 || next < 0 {
			return
		}
		l.borrowers[free] = l.askers[next]
		l.askers = slices.Delete(l.askers, next, next+1)
		l.borrowers[free].process.Lend(free + 1)
	}
}

func (q *Queue) mayBorrow(s *slot) bool {
	backlogged := q.config.Foreground && q.streams(s.item) && s.item.output.Stdout.Size() > maxBacklog
	// A clear's grace period is for items to finish in, paused or not.
	return s.retired || !q.paused && !backlogged
}

// reclaim takes back what a slot has borrowed or asked for.
func (q *Queue) reclaim(s *slot) {
	l := &q.lanes
	l.askers = slices.DeleteFunc(l.askers, func(asker *slot) bool { return asker == s })
	for i, borrower := range l.borrowers {
		if borrower == s {
			l.borrowers[i] = nil
		}
	}
	q.lend()
}

// active returns how many workers are running a command.
func (q *Queue) active() (n int) {
	for i, s := range q.slots {
		if q.lanes.borrowers[i] != nil || s != nil && s.item != nil && !s.item.splits() {
			n++
		}
	}
	return n
}

func (it *item) splits() bool { return it.recipe.Transform != nil && it.recipe.Transform.Split > 0 }
