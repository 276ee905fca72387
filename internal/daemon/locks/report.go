package locks

import (
	"slices"
	"strings"
	"sync"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/lockview"
)

const (
	// maxReported is how many blockers a report names.
	maxReported = 8
	// reportedWait is the shortest wait that is reported, and longWait when one is logged.
	reportedWait, longWait = time.Second, 10 * time.Second
	// longWaitTick is how often waits are checked against those.
	longWaitTick = 250 * time.Millisecond
)

// A Report tells the history of a wait. Its rows are as root sees them.
type Report struct {
	// Event is EventWait for a wait that has ended after a second or more, or
	// else EventSelfWait, EventDeadlock or EventObserved.
	Event  Event
	Waiter ctl.Lock
	// Blockers are some of those that were in the way, holders first.
	Blockers []ctl.Lock
	Waited   time.Duration
	// Ended is empty for a grant, or else "timeout" or "cancel".
	Ended string
	// Evidence is "proven", "private" or "probable" for a self-wait, and
	// describes the cycle of a deadlock.
	Evidence string
}

// Blockers returns some of the rows in a waiter's way, as root sees them.
func (h *Hold) Blockers() []ctl.Lock { return h.report(h.s.viewAsRoot(), EventWait).Blockers }

// report names the given holds as the blockers, if there are any.
func (h *Hold) report(v *lockview.View, event Event, holds ...enq.Token) Report {
	r := Report{Event: event}
	r.Waiter, r.Blockers, _ = v.Wait(h.Token(), maxReported, holds...)
	if event != EventObserved && len(r.Blockers) > 0 {
		r.Waited = time.Since(r.Waiter.Since)
	}
	return r
}

func (s *Service) tell(r Report) {
	if s.opts.Observe != nil && len(r.Blockers) > 0 {
		s.opts.Observe(r)
	}
}

// longWaits describes the waits that last: for their reports, while their
// blockers are still there, and later for the log. All that are due together
// share one view, and so at most one search of /proc.
type longWaits struct {
	mu sync.Mutex
	// These are in order of arrival. Some of their waits have ended.
	undescribed, unlogged []*Hold
	ticking               bool
}

func (l *longWaits) add(h *Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.undescribed = append(l.undescribed, h)
	if !l.ticking {
		l.ticking = true
		time.AfterFunc(longWaitTick, func() { l.tick(h.s) })
	}
}

func (l *longWaits) tick(s *Service) {
	v := s.viewAsRoot()
	for _, h := range l.take(&l.undescribed, reportedWait-2*longWaitTick) {
		if s.opts.Observe != nil && !h.request.Kind.IsJob() {
			report := h.report(v, EventWait)
			s.mu.Lock()
			h.wait.report = &report
			s.mu.Unlock()
		}
		l.mu.Lock()
		l.unlogged = append(l.unlogged, h)
		l.mu.Unlock()
	}
	for _, h := range l.take(&l.unlogged, longWait) {
		h.logWait(v)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ticking = len(l.undescribed)+len(l.unlogged) > 0
	if l.ticking {
		time.AfterFunc(longWaitTick, func() { l.tick(s) })
	}
}

// take removes the waits of a given age from a queue, and returns those that go on.
func (l *longWaits) take(queue *[]*Hold, age time.Duration) []*Hold {
	l.mu.Lock()
	n := 0
	for n < len(*queue) && time.Since((*queue)[n].wait.start) >= age {
		n++
	}
	due := slices.Clone((*queue)[:n])
	*queue = slices.Delete(*queue, 0, n)
	l.mu.Unlock()
	return slices.DeleteFunc(due, func(h *Hold) bool { return !h.Waiting() || h.entry.Held() })
}

func (h *Hold) logWait(v *lockview.View) {
	s := h.s
	obstacles := s.graph.Obstacles(h.Token())
	waiter, holders, ok := v.Wait(h.Token(), 1, obstacles...)
	if !ok || len(holders) == 0 {
		return
	}
	blocker := []string{v.Obstacle(h.Token(), "is busy")}
	if cycle := h.entry.Deadlock(); cycle != nil {
		described := v.Cycle(*cycle)
		blocker = append(blocker, "possible deadlock: "+described.Description, described.Remedy)
	}
	log := s.opts.Log.With("token", h.Token(), "waiter", waiter.Party(), "waited", longWait, "blocker", strings.Join(blocker, "; "))
	if s.opts.Advise != nil {
		if advice := s.opts.Advise(waiter, holders[0]); advice != "" {
			log = log.With("advice", advice)
		}
	}
	log.Warn("long wait")
}
