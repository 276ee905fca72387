package locks

import (
	"sync"
	"time"

	"dsfs/internal/common/proc"
)

// turns makes the looks at one holder go one at a time. A look costs as much as
// the holder has threads and descriptors, so thousands of queues behind one large
// process would otherwise take every processor. Other holders are not delayed.
type turns struct {
	mu    sync.Mutex
	lines map[proc.ID]*line
}

// A line is the looks at one holder. Its length is guarded by the mu of turns.
type line struct {
	turn   chan struct{}
	length int
}

// take runs look in its turn. If others are waiting, the next starts only after
// twice the cost that look returns.
func (t *turns) take(holder proc.ID, look func() (cost time.Duration)) {
	t.mu.Lock()
	l := t.lines[holder]
	if l == nil {
		if t.lines == nil {
			t.lines = map[proc.ID]*line{}
		}
		l = &line{turn: make(chan struct{}, 1)}
		t.lines[holder] = l
	}
	l.length++
	t.mu.Unlock()

	l.turn <- struct{}{}
	cost := look()

	t.mu.Lock()
	defer t.mu.Unlock()
	l.length--
	if l.length == 0 {
		delete(t.lines, holder)
	} else {
		time.AfterFunc(2*cost, func() { <-l.turn })
	}
}
