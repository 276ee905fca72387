package locks

import (
	"container/list"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

const (
	// firstLook is how long a wait lasts before it is looked at. Most never are.
	firstLook = 20 * time.Millisecond
	// shortestPause and longestPause bound the time between looks, which grows
	// with the time since the queue last changed.
	shortestPause, longestPause = 200 * time.Microsecond, 100 * time.Millisecond
	// A queue that has not changed for stillAfter is still. All still queues
	// together use one part in stillShare of a processor, so with very many the
	// pause is longer than longestPause.
	stillAfter, stillShare = time.Second, 150
)

// The watcher looks at the waits that last, for those that should end: in a
// self-wait, at a lock file, under a process rule or by a change of order. Nothing tells
// the daemon when a holder blocks, so it must poll. It looks once for all the waiters of a resource.
type watcher struct {
	mu     sync.Mutex
	queues map[enq.Resource]*watchedQueue
	turns  turns
	// peak is the most queues that there have been since their pauses were last cut.
	peak int
}

// A watchedQueue is the waiters of one resource. It is guarded by the watcher's mu.
type watchedQueue struct {
	resource enq.Resource
	waiters  list.List
	// writers counts the waiters that could pass a lock file.
	writers int
	timer   *time.Timer
	// due is when the timer fires. It is zero during a look.
	due time.Time
	// changed is when a waiter last came or went.
	changed time.Time
	// Until eager, another admission is likely, so there is no firstLook.
	eager time.Time
	// cost is the processor time of the last look.
	cost time.Duration
}

func (w *watcher) add(h *Hold) {
	rows := h.entry.Rows()
	i := slices.IndexFunc(rows, func(row enq.Row) bool { return len(row.BlockedBy) > 0 })
	if i < 0 {
		return // it has just been granted
	}
	_, blocker := h.s.graph.Find(rows[i].BlockedBy[0])
	eager := blocker.SelfWaited || h.sharesWithFamily()

	w.mu.Lock()
	defer w.mu.Unlock()
	q := w.queues[rows[i].Resource]
	if q == nil {
		if w.queues == nil {
			w.queues = map[enq.Resource]*watchedQueue{}
		}
		s := h.s
		q = &watchedQueue{resource: rows[i].Resource, due: time.Now().Add(firstLook)}
		q.timer = time.AfterFunc(firstLook, func() { w.look(s, q) })
		w.queues[q.resource] = q
		w.peak = max(w.peak, len(w.queues))
	}
	h.wait.queue, h.wait.place = q, q.waiters.PushBack(h)
	if h.opensToWrite() {
		q.writers++
	}
	if eager {
		q.eager = time.Now().Add(firstLook)
	}
	q.noteChange()
}

func (w *watcher) remove(h *Hold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	q := h.wait.queue
	if q == nil {
		return
	}
	h.wait.queue = nil
	q.waiters.Remove(h.wait.place)
	if h.opensToWrite() {
		q.writers--
	}
	if q.waiters.Len() > 0 {
		q.noteChange()
		return
	}
	q.timer.Stop()
	delete(w.queues, q.resource)
	if len(w.queues) == 0 {
		h.s.inspector.Forget()
	}
	w.cutPauses()
}

// cutPauses halves the pauses once half the queues have gone. Each was as long as it was
// because it shared a budget with those.
func (w *watcher) cutPauses() {
	if len(w.queues) > w.peak/2 {
		return
	}
	w.peak = len(w.queues)
	for _, q := range w.queues {
		if left := time.Until(q.due); left > longestPause && q.timer.Stop() {
			q.schedule(left / 2)
		}
	}
}

// noteChange brings the next look forward, since the queue has changed.
func (q *watchedQueue) noteChange() {
	q.changed = time.Now()
	pause := firstLook
	if q.changed.Before(q.eager) {
		pause = 0
	}
	pause = max(pause, q.cost)
	if q.changed.Add(pause).Before(q.due) && q.timer.Stop() {
		q.schedule(pause)
	}
}

func (q *watchedQueue) schedule(pause time.Duration) {
	q.due = time.Now().Add(pause)
	q.timer.Reset(pause)
}

// look runs on the queue's own goroutine, so a read that is stuck delays only the
// looks at the same holder.
func (w *watcher) look(s *Service, q *watchedQueue) {
	w.mu.Lock()
	q.due = time.Time{}
	eager := time.Now().Before(q.eager)
	ends := q.ends()
	writers := q.writers > 0
	w.mu.Unlock()

	var acted bool
	var cost time.Duration
	if len(ends) > 0 && (eager || time.Since(ends[0].wait.start) >= firstLook) {
		w.turns.take(ends[0].firstHolder(), func() time.Duration {
			cost = processorTime(func() { acted = w.examine(s, q, ends, writers) })
			if acted {
				cost = 0
			}
			return cost
		})
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if q.waiters.Len() == 0 {
		return
	}
	now := time.Now()
	if acted {
		q.changed, q.eager = now, now.Add(firstLook)
	}
	quiet := now.Sub(q.changed)
	pause := max(min(quiet/2, longestPause), shortestPause, 2*cost)
	if quiet > stillAfter {
		// One costly look, such as one that searched /proc, need not be the rule.
		pause = max(pause, min(cost, q.cost)*stillShare*time.Duration(len(w.queues)))
	} else if now.After(q.eager) {
		pause = max(pause, firstLook)
	}
	q.cost = cost
	q.schedule(pause)
}

// firstHolder returns a process of this host that is in a waiter's way, if any is.
func (h *Hold) firstHolder() proc.ID {
	for _, token := range h.s.graph.Obstacles(h.Token()) {
		if holder, _ := h.s.graph.Find(token); holder != nil {
			return holder.Thread.Process
		}
	}
	return proc.ID{}
}

// ends returns the oldest waiter and the newest. Between them they are held up by
// whatever holds up the rest.
func (q *watchedQueue) ends() []*Hold {
	if q.waiters.Len() == 0 {
		return nil
	}
	return slices.Compact([]*Hold{q.waiters.Front().Value.(*Hold), q.waiters.Back().Value.(*Hold)})
}

func (w *watcher) waitersOf(q *watchedQueue) (all []*Hold) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for e := q.waiters.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(*Hold))
	}
	return all
}

// examine reports whether it has changed any wait.
func (w *watcher) examine(s *Service, q *watchedQueue, ends []*Hold, writers bool) (acted bool) {
	for _, h := range w.waitersOf(q) {
		acted = h.advance() || acted
	}
	if s.Rules().Match(rules.Process, q.resource.RName) || ends[0].sharesWithFamily() {
		for _, h := range w.waitersOf(q) {
			acted = h.letInside(h.family(h.wait.lineage)) || acted
		}
	}
	look, obstacles := s.inspector.Look(), s.graph.Obstacles(ends[0].Token())
	if s.shareLockFile(obstacles) {
		for _, h := range w.waitersOf(q) {
			acted = h.passLockFilePeers() || acted
		}
	}
	// One writer at a time, since after that the file may no longer be empty.
	if !acted && writers && ends[0].isLockFile(obstacles, look) {
		acted = slices.ContainsFunc(w.waitersOf(q), func(h *Hold) bool { return h.opensToWrite() && h.joinLockFile() })
	}
	if acted {
		return true
	}
	var nodes []*waitgraph.Request
	for _, h := range ends {
		nodes = append(nodes, &h.node)
	}
	found := s.graph.Examine(look, nodes...)
	return found.Waiter != nil && s.act(found)
}

// act ends a wait that never could have. Two queues may find waits in one cycle
// at once, and ending either frees the other, so only the first is acted on.
func (s *Service) act(found waitgraph.Finding) bool {
	h := s.find(found.Waiter.Token)
	if h == nil || !s.graph.Claim(found) {
		return false
	}
	defer s.graph.Unclaim(found)
	switch {
	case found.Misplaced:
		return h.moveAhead()
	case s.Settings().SelfWait == rules.SelfWaitWait:
		return false
	case found.Starves && !h.losesNothingBeside(found.Holds):
		h.endStarvation()
	case found.Probable:
		h.endSelfWait(lockview.Probable, found.Holds)
	case len(found.Holds) > 0:
		h.endSelfWait(lockview.Proven, found.Holds)
	default:
		h.endProvenDeadlock()
	}
	return true
}

// processorTime runs f, and returns how much of a processor it used.
func processorTime(f func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before) // Linux always has this clock
	f()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
}
