package queue

import "slices"

// lanes share the queue's number of workers among the pieces of the inputs that
// are being split.
type lanes struct {
	// borrowers[i] runs a piece in lane i+1, unless it is nil.
	borrowers []*slot
	askers    fifo[*slot]
}

// Borrow implements worker.Listener.
func (s *slot) Borrow() {
	s.q.mu.Lock()
	defer s.q.mu.Unlock()
	s.q.lanes.askers.push(s)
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

func (q *Queue) lend() {
	l := &q.lanes
	// A clear's grace period is for items to finish in, paused or not.
	for l.askers.len() > 0 && (!q.paused || l.askers.values[0].retired) {
		free := slices.Index(l.borrowers, nil)
		if free < 0 {
			return
		}
		l.borrowers[free] = l.askers.pop()
		l.borrowers[free].process.Lend(free + 1)
	}
}

// reclaim takes back what a slot has borrowed or asked for.
func (q *Queue) reclaim(s *slot) {
	l := &q.lanes
	l.askers.values = slices.DeleteFunc(l.askers.values, func(asker *slot) bool { return asker == s })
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
