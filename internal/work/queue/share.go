package queue

// A Category limits the workers of several queues together.
type Category interface {
	// Acquire asks for a call of Queue.Grant, and Release undoes one.
	Acquire()
	Release()
}

// A share is a queue's dealings with its category, if it has one.
type share struct {
	category Category
	asked    bool
	// spare is leave that has been granted and is not in use.
	spare int
}

// take reports whether a worker may start an item. If not, it asks.
func (s *share) take() bool {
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
func (s *share) keep() {
	if s.category != nil {
		s.spare++
	}
}

// release undoes take, and lets another queue have a turn.
func (s *share) release() {
	if s.category != nil {
		s.category.Release()
	}
}

func (s *share) releaseSpare() {
	for ; s.spare > 0; s.spare-- {
		s.release()
	}
}

// Grant lets the queue run one more worker of its category.
func (q *Queue) Grant() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.share.asked = false
	q.share.spare++
	if !q.hasWork() {
		q.share.releaseSpare()
	}
	q.work.Signal()
}
