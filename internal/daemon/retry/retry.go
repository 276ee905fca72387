// Package retry keeps something, usually a hold, for a thread whose next request
// is expected but may never come.
//
// The filesystem answers some calls with ESTALE, and the kernel then makes the
// call again. That second try can fail before it reaches the filesystem, say
// because the file has gone, and nothing reports this. So a Table watches the
// thread, and drops what it keeps as soon as the thread has gone on to other things.
//
// The table's mutex is never held while a thread is observed or a call dropped.
package retry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lookInterval is how often a thread is observed.
	lookInterval = 5 * time.Millisecond
	// MaxRun is how long a thread may run before its call is dropped. It is
	// processor time, since on a busy machine a retry can be seconds in coming.
	MaxRun = 200 * time.Millisecond
	// MaxSilence is how long a call is kept for a thread that makes no request.
	MaxSilence = 10 * time.Second
	// maxMisses is more failed lookups than any one system call makes.
	maxMisses = 8
)

// A Call is what a Table keeps.
type Call interface {
	// Drop is called once if the thread does not come back.
	Drop()
}

// An Activity is what a thread was seen to do.
type Activity uint8

const (
	// MayReturn covers running, and waiting for the filesystem or a kernel lock.
	MayReturn Activity = iota
	// SeemsIdle is a sleep of unknown cause. Two in a row count as Left.
	SeemsIdle
	// Left means that the thread has exited, stopped, or sleeps in some other call.
	Left
)

// An Observation is one look at a thread.
type Observation struct {
	Activity Activity
	// RunTime is all the processor time that the thread has used.
	RunTime time.Duration
}

// A Table keeps at most one call for each thread.
type Table[C Call] struct {
	// Observe looks at a thread. It must be set before the first Add.
	Observe func(tid int) Observation

	// count and queued spare requests the mutex when the table is empty.
	count, queued atomic.Int32

	mu      sync.Mutex
	entries map[int]*entry[C]
}

type entry[C Call] struct {
	tid  int
	call C
	// queued is set if the call has yet to reach the request in which it waits.
	queued bool

	// The rest is guarded by the table's mu.
	timer *time.Timer
	// requests counts the thread's requests in hand, and lastSeen is when one ended.
	requests int
	lastSeen time.Time
	wasIdle  bool
	// runLimit is the thread's processor time at the first look, plus MaxRun.
	runLimit time.Duration
	misses   int
}

// Add keeps a call for a thread, and drops any that was kept for it before.
// queued says that the call still has to wait for its enqueue.
func (t *Table[C]) Add(tid int, call C, queued bool) {
	e := &entry[C]{tid: tid, call: call, queued: queued, lastSeen: time.Now()}
	t.mu.Lock()
	earlier := t.entries[tid]
	t.remove(earlier)
	if t.entries == nil {
		t.entries = map[int]*entry[C]{}
	}
	t.entries[tid] = e
	t.count.Add(1)
	if queued {
		t.queued.Add(1)
	}
	e.timer = time.AfterFunc(lookInterval, func() { t.review(e) })
	t.mu.Unlock()
	if earlier != nil {
		earlier.call.Drop()
	}
}

// remove reports whether e was still in the table. The caller has mu.
func (t *Table[C]) remove(e *entry[C]) bool {
	if e == nil || t.entries[e.tid] != e {
		return false
	}
	delete(t.entries, e.tid)
	e.timer.Stop()
	t.count.Add(-1)
	if e.queued {
		t.queued.Add(-1)
	}
	return true
}

// Empty reports whether nothing is kept.
func (t *Table[C]) Empty() bool { return t.count.Load() == 0 }

// AnyQueued reports whether some call is on its way to where it will wait.
func (t *Table[C]) AnyQueued() bool { return t.queued.Load() > 0 }

// Peek returns a thread's call, or the zero C, and leaves it in the table.
func (t *Table[C]) Peek(tid int) (call C) {
	t.takeIf(tid, func(e *entry[C]) bool { call = e.call; return false })
	return call
}

// Take removes and returns a thread's call, or the zero C.
func (t *Table[C]) Take(tid int) C {
	call, _ := t.takeIf(tid, func(*entry[C]) bool { return true })
	return call
}

// TakeQueued is Take for a queued call that waitsHere accepts.
func (t *Table[C]) TakeQueued(tid int, waitsHere func(C) bool) C {
	call, _ := t.takeIf(tid, func(e *entry[C]) bool { return e.queued && waitsHere(e.call) })
	return call
}

// Drop drops a thread's call, if it has one.
func (t *Table[C]) Drop(tid int) { t.dropIf(tid, func(*entry[C]) bool { return true }) }

// Missed notes a failed lookup. A thread that polls for a file that has gone
// looks as if it were on its way back, and would keep out the file's next creator.
func (t *Table[C]) Missed(tid int) {
	t.dropIf(tid, func(e *entry[C]) bool { e.misses++; return e.misses > maxMisses })
}

func (t *Table[C]) takeIf(tid int, wanted func(*entry[C]) bool) (call C, ok bool) {
	if t.Empty() {
		return call, false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[tid]; e != nil && wanted(e) && t.remove(e) {
		return e.call, true
	}
	return call, false
}

func (t *Table[C]) dropIf(tid int, unwanted func(*entry[C]) bool) {
	if call, ok := t.takeIf(tid, unwanted); ok {
		call.Drop()
	}
}

// A Request is one that a thread has made, and that is being handled.
type Request[C Call] struct {
	table *Table[C]
	entry *entry[C]
}

// Begin notes a thread's request, during which its call is kept.
func (t *Table[C]) Begin(tid int) Request[C] {
	r := Request[C]{table: t}
	t.takeIf(tid, func(e *entry[C]) bool { e.requests++; r.entry = e; return false })
	return r
}

// End notes that the request has been handled.
func (r Request[C]) End() {
	if e := r.entry; e != nil {
		r.table.mu.Lock()
		defer r.table.mu.Unlock()
		e.requests--
		e.lastSeen, e.wasIdle = time.Now(), false
	}
}

// Sweep drops, now, the calls of the threads that are seen to have left.
func (t *Table[C]) Sweep() {
	t.mu.Lock()
	entries := slices.Collect(maps.Values(t.entries))
	t.mu.Unlock()
	for _, e := range entries {
		if t.Observe(e.tid).Activity == Left {
			t.dropIf(e.tid, func(now *entry[C]) bool { return now == e })
		}
	}
}

// review drops a call if its thread cannot be coming back, or looks again later.
func (t *Table[C]) review(e *entry[C]) {
	seen := t.Observe(e.tid)
	t.dropIf(e.tid, func(now *entry[C]) bool {
		if now != e {
			return false
		}
		e.timer.Reset(lookInterval)
		e.runLimit = cmp.Or(e.runLimit, seen.RunTime+MaxRun)
		wasIdle := e.wasIdle
		e.wasIdle = seen.Activity == SeemsIdle && e.requests == 0
		silent := e.requests == 0 && time.Since(e.lastSeen) > MaxSilence
		return seen.Activity == Left || seen.RunTime > e.runLimit || wasIdle && e.wasIdle || silent
	})
}
