package queue

// permits are what a queue needs from its category to run workers.
type permits struct {
	// category is nil if the queue has none.
	category Backend
	asked    bool
	// spare counts the permits that are granted and not in use.
	spare int
}

// take reports whether a worker may start an item. If not, it asks.
func (s *permits) take() bool {
	switch {
	case s.category == nil:
		return true
	case s.spare > 0:
		s.spare--
		return true
	case !s.asked:
		s.asked = true
		s.category.Acquire()
	}
	return false
}

// keep undoes take, for a worker that will try another item at once.
func (s *permits) keep() {
	if s.category != nil {
		s.spare++
	}
}

// release undoes take, and lets another queue have a turn.
func (s *permits) release() {
	if s.category != nil {
		s.category.Release()
	}
}

func (s *permits) releaseSpare() {
	for ; s.spare > 0; s.spare-- {
		s.release()
	}
}

// Grant lets the queue run one more worker of its category.
func (q *Queue) Grant() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.permits.asked = false
	q.permits.spare++
	if !q.hasWork() {
		q.permits.releaseSpare()
	}
	q.work.Signal()
}
