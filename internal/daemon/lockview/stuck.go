package lockview

import (
	"sync"
	"time"

	"dsfs/internal/common/proc"
)

// A read of a process's command line can block for as long as the process is in a
// page fault on stuck storage. The tables must answer all the same.
const (
	// patience is how long a read is waited for, and shortPatience how long once
	// another is stuck.
	patience, shortPatience = time.Second, 50 * time.Millisecond
	// maxStuck bounds the threads that stuck reads tie up.
	maxStuck = 32
)

// stuckReads has the processes whose reads were given up on, and have yet to return.
type stuckReads struct {
	mu   sync.Mutex
	keys map[proc.ID]bool
}

// readUnlessStuck returns what read does, or the zero value if that takes too
// long. The process is then not tried again until its read has returned.
func readUnlessStuck[V any](s *stuckReads, key proc.ID, read func() V) (value V) {
	s.mu.Lock()
	stuck, known := len(s.keys), s.keys[key]
	s.mu.Unlock()
	if known || stuck >= maxStuck {
		return value
	}
	limit := patience
	if stuck > 0 {
		limit = shortPatience
	}
	result, timer := make(chan V, 1), time.NewTimer(limit)
	defer timer.Stop()
	go func() { result <- read() }()
	select {
	case value = <-result:
		return value
	case <-timer.C:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys == nil {
		s.keys = map[proc.ID]bool{}
	}
	s.keys[key] = true
	go func() {
		<-result
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.keys, key)
	}()
	return value
}
