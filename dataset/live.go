package dataset

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// liveAllocations are those that this daemon has journalled and not yet ended,
// oldest first.
type liveAllocations struct {
	mu   sync.Mutex
	all  []*Allocation
	last int64
}

// nextID returns a name that sorts after those before it, though the clock be
// set back.
func (l *liveAllocations) nextID() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = max(l.last+1, time.Now().UnixNano())
	return fmt.Sprintf("%016x", l.last)
}

func (l *liveAllocations) add(a *Allocation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, a)
}

func (l *liveAllocations) remove(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = slices.DeleteFunc(l.all, func(a *Allocation) bool { return a.dir == dir })
}

// within returns the later allocations that share a dataset with a, newest
// first. Only jobs nested in a's could have been granted one.
func (l *liveAllocations) within(a *Allocation) (steps []*Allocation) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, names := slices.Index(l.all, a), a.Datasets()
	for i := len(l.all) - 1; own >= 0 && i > own; i-- {
		if slices.ContainsFunc(l.all[i].Datasets(), func(name string) bool { return slices.Contains(names, name) }) {
			steps = append(steps, l.all[i])
		}
	}
	return steps
}
