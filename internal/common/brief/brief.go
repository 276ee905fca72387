// Package brief waits for what is about to happen without putting the goroutine to sleep.
//
// To wake a goroutine takes the runtime two system calls and a second thread, which is
// more than most requests cost. And a busy daemon is often preempted for a few
// microseconds, by the program that it has just answered.
package brief

import (
	"runtime"
	"sync"
	"time"
)

// patience is about what it costs to sleep and be woken.
const patience = 50 * time.Microsecond

// Await calls try until that succeeds, or until sleeping would have been cheaper. On a single
// processor nothing can happen meanwhile, so it tries once.
func Await(try func() bool) bool {
	if try() {
		return true
	}
	for start := time.Now(); runtime.NumCPU() > 1 && time.Since(start) < patience; {
		if try() {
			return true
		}
	}
	return false
}

// A Mutex is for what every request needs, and none keeps for long.
type Mutex struct{ sync.Mutex }

// Lock locks m.
func (m *Mutex) Lock() {
	if !Await(m.TryLock) {
		m.Mutex.Lock()
	}
}
