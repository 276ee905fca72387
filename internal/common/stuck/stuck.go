// Package stuck gives up on calls that can block for ever: those to storage that
// has stopped answering, and reads of /proc for a process that waits for it. Such a
// call cannot be cancelled, so it is left to finish on a thread of its own.
package stuck

import (
	"sync"
	"syscall"
	"time"
)

const (
	// Patience is how long a call is waited for.
	Patience = time.Second
	// grace is the last part of the wait. If the whole process was paused, the
	// time is up though the call has not had its turn.
	grace = 50 * time.Millisecond
	// maxOverdue bounds the threads that the calls of one Guard tie up.
	maxOverdue = 32
)

// Wait reports whether done is closed within a limit.
func Wait(done <-chan struct{}, limit time.Duration) bool {
	for _, part := range []time.Duration{limit - grace, min(limit, grace)} {
		select {
		case <-done:
			return true
		case <-time.After(part):
		}
	}
	return false
}

// Run calls f, and reports whether it has returned within a limit.
func Run(limit time.Duration, f func()) bool { return Wait(start(f), limit) }

func start(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

// A Guard remembers the calls that were given up and still run, each by a key that
// says what it asks about. The zero value is ready.
type Guard[Key comparable] struct {
	// Hurry, if set, replaces Patience while any call is overdue. It suits a caller
	// that asks about many things in a row.
	Hurry time.Duration

	mu      sync.Mutex
	overdue map[<-chan struct{}]Key
}

// Ask returns what question does, or ETIMEDOUT if that takes too long. It fails at
// once while an earlier call with the key, or too many with any, are overdue.
func Ask[Key comparable, Answer any](g *Guard[Key], key Key, question func() (Answer, error)) (Answer, error) {
	var none, answer Answer
	limit, worthwhile := g.limit(key)
	if !worthwhile {
		return none, syscall.ETIMEDOUT
	}
	var err error
	done := start(func() { answer, err = question() })
	if !Wait(done, limit) {
		g.giveUp(key, done)
		return none, syscall.ETIMEDOUT
	}
	return answer, err
}

func (g *Guard[Key]) limit(key Key) (limit time.Duration, worthwhile bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	limit = Patience
	for done, other := range g.overdue {
		select {
		case <-done:
			delete(g.overdue, done)
		default:
			if other == key {
				return 0, false
			}
		}
	}
	if len(g.overdue) > 0 && g.Hurry > 0 {
		limit = g.Hurry
	}
	return limit, len(g.overdue) < maxOverdue
}

func (g *Guard[Key]) giveUp(key Key, done <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.overdue == nil {
		g.overdue = map[<-chan struct{}]Key{}
	}
	g.overdue[done] = key
}
