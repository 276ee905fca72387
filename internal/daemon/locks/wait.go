package locks

import (
	"container/list"
	"syscall"
	"time"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

// siblingDelay is how long a waiter keeps its place behind others that wait for another
// thread of its process. It is also the longest gap between reviews of an unsure waiter.
const siblingDelay = time.Second

// A Waiter blocks on a request's behalf until done is closed, or gives up.
type Waiter interface {
	Wait(done <-chan struct{}) error
}

// A wait is the state of a request from its judgement to its grant.
type wait struct {
	start   time.Time
	lineage []proc.ID

	// queue and place are guarded by the watcher's mutex.
	queue *watchedQueue
	place *list.Element

	// The rest is guarded by s.mu.
	timeout, review *time.Timer
	// rewritten is the read of a rewrite, which the wait keeps.
	rewritten *Hold
	// failure and ended say why the request was withdrawn.
	failure error
	ended   Event
	// report is set once the wait has lasted.
	report *Report
}

func (h *Hold) beginWait(a *waitgraph.Analysis) error {
	s := h.s
	s.mu.Lock()
	if s.stopped {
		s.mu.Unlock()
		return errStopped
	}
	if h.wait != nil { // cancelled already
		defer s.mu.Unlock()
		return h.wait.failure
	}
	h.wait = &wait{start: h.submitted, lineage: a.Lineage}
	h.enter(waiting)
	s.mu.Unlock()
	s.metrics.Waits.Add(1)
	h.publish(EventWait, lockview.Detail{})
	s.longWaits.add(h)
	s.watcher.add(h)
	h.follow(a)
	h.applySettings() // they may have changed while the request was judged
	return nil
}

// follow arranges the later looks that an analysis calls for.
func (h *Hold) follow(a *waitgraph.Analysis) {
	s, w := h.s, h.wait
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.state != waiting {
		return
	}
	stop(w.review)
	if a.Unsure {
		w.review = time.AfterFunc(min(max(time.Since(w.start), siblingDelay/8), siblingDelay), h.review)
	}
}

func stop(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

// review analyses a waiter afresh.
func (h *Hold) review() {
	a := h.s.graph.Analyze(&h.node)
	a.AddOpens(time.Since(h.wait.start) < siblingDelay)
	h.addFamily(a)
	if !h.queued() {
		return // its thread has gone on, so the analysis may be of what that did next
	}
	if err := h.judge(a); err != nil {
		return // judge has left the reason for Wait
	}
	h.advance()
	h.enterOwnHolds(a)
	h.follow(a)
}

func (h *Hold) setTimeout() {
	s, w := h.s, h.wait
	s.mu.Lock()
	defer s.mu.Unlock()
	stop(w.timeout)
	if timeout := h.policy().Timeout; timeout > 0 && h.state == waiting {
		w.timeout = time.AfterFunc(timeout-time.Since(w.start), func() {
			if h.abort(h.busy("is still busy after "+timeout.Round(time.Millisecond).String()), EventTimeout) {
				s.metrics.Timeouts.Add(1)
			}
		})
	}
}

// endWait tidies up after the request has left the waiting state. how is empty
// for a grant.
func (h *Hold) endWait(how Event) {
	s, w := h.s, h.wait
	s.mu.Lock()
	stop(w.timeout)
	stop(w.review)
	report, rewritten := w.report, w.rewritten
	if how != "" && w.ended != "" {
		how = w.ended
	}
	s.mu.Unlock()
	s.watcher.remove(h)
	if rewritten != nil {
		rewritten.Release()
	}
	if waited := time.Since(w.start); report != nil && waited >= reportedWait && how != EventDeadlock {
		report.Waited, report.Ended = waited, string(how)
		s.tell(*report)
	}
}

// Wait returns nil once the request is granted. Otherwise it is released.
func (h *Hold) Wait(w Waiter) error {
	if h.granted() {
		return nil
	}
	err := w.Wait(h.entry.Done())
	if err == nil && h.granted() {
		return nil
	}
	h.Release()
	if err != nil {
		return err
	}
	if err := h.Check(); err != nil {
		return err
	}
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	if h.wait != nil && h.wait.failure != nil {
		return h.wait.failure
	}
	return fault.New(syscall.ECANCELED, "the wait was cancelled")
}

// abort makes Wait fail, unless the request has been granted.
func (h *Hold) abort(failure error, event Event) bool {
	s := h.s
	var notice lockview.Notice
	if s.events.Wanted() {
		notice = h.notice(event)
	}
	s.mu.Lock()
	if h.wait == nil {
		h.wait = &wait{}
	}
	if h.wait.failure == nil {
		h.wait.failure, h.wait.ended = failure, event
	}
	s.mu.Unlock()
	if !s.table.Withdraw(h.entry) {
		return false
	}
	s.events.Publish(notice)
	return true
}
