package locks

import (
	"strings"
	"syscall"
	"time"

	"dsfs/internal/fault"
)

const (
	// secondReadDelay is how long a process's second read waits before it passes
	// the queue. It is also the longest gap between looks at an unsure waiter.
	secondReadDelay = time.Second
	// longWait is when a wait is logged.
	longWait = 10 * time.Second
)

// A Waiter blocks on a request's behalf until done is closed, or gives up.
type Waiter interface {
	Wait(done <-chan struct{}) error
}

// A wait is the state of a request from its judgement to its grant.
type wait struct {
	start time.Time
	// timers end, review and log the wait.
	timers  []*time.Timer
	timeout *time.Timer
	// failure is why the request was withdrawn.
	failure error
}

func (h *Hold) beginWait(unsure bool) error {
	s, w := h.s, &wait{start: time.Now()}
	s.mu.Lock()
	if s.stopped {
		s.mu.Unlock()
		return errStopped
	}
	if h.wait != nil { // cancelled already
		s.mu.Unlock()
		return h.wait.failure
	}
	h.state, h.wait = waiting, w
	w.timers = append(w.timers, time.AfterFunc(longWait, h.logWait))
	if unsure {
		w.timers = append(w.timers, time.AfterFunc(secondReadDelay/8, h.review))
	}
	s.mu.Unlock()
	h.setTimeout()
	s.metrics.waits.Add(1)
	s.events.publish(EventWait, h.eventRows())
	return nil
}

func (h *Hold) setTimeout() {
	s := h.s
	s.mu.Lock()
	defer s.mu.Unlock()
	w, timeout := h.wait, h.policy().Timeout
	if w.timeout != nil {
		w.timeout.Stop()
	}
	if timeout > 0 && h.state == waiting {
		w.timeout = time.AfterFunc(timeout-time.Since(w.start), func() {
			if h.abort(h.busy("is still busy after "+seconds(timeout)), EventTimeout) {
				s.metrics.timeouts.Add(1)
			}
		})
	}
}

// endWait may be called more than once. The caller has s.mu.
func (h *Hold) endWait() {
	if w := h.wait; w != nil && w.timers != nil {
		for _, t := range w.timers {
			t.Stop()
		}
		if w.timeout != nil {
			w.timeout.Stop()
		}
		w.timers = nil
		h.s.metrics.observeWait(time.Since(w.start))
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
	s, rows := h.s, h.eventRows()
	s.mu.Lock()
	if h.wait == nil {
		h.wait = &wait{}
	}
	if h.wait.failure == nil {
		h.wait.failure = failure
	}
	s.mu.Unlock()
	if !s.table.Withdraw(h.entry) {
		return false
	}
	s.events.publish(event, rows)
	return true
}

// review looks again at a waiter whose relations could not be settled.
func (h *Hold) review() {
	s := h.s
	s.mu.Lock()
	w := h.wait
	s.mu.Unlock()
	a := s.newAnalysis(h)
	a.patient = time.Since(w.start) < secondReadDelay
	a.examine()
	if err := h.judge(a); err != nil {
		return // judge has left the reason for Wait
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.unsure && w.timers != nil {
		w.timers[1].Reset(min(time.Since(w.start), secondReadDelay))
	}
}

func (h *Hold) logWait() {
	if !h.Waiting() || h.entry.Held() {
		return
	}
	v := h.s.viewAsRoot()
	rows := v.locks(h.entry.Rows())
	if len(rows) == 0 {
		return
	}
	attrs := []string{v.obstacle(h, "is busy")}
	if cycle := h.entry.Deadlock(); cycle != nil {
		described := v.cycle(*cycle)
		attrs = append(attrs, "possible deadlock: "+described.Description, described.Remedy)
	}
	h.s.opts.Log.Warn("long wait", "token", h.token, "waiter", rows[0].Party(), "waited", longWait, "blocker", strings.Join(attrs, "; "))
}
