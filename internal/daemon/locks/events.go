package locks

import (
	"time"

	"dsfs/enq"
	"dsfs/internal/daemon/lockview"
)

// An Event is something that happens to a request.
type Event = lockview.Event

// A Subscription receives events.
type Subscription = lockview.Subscription

// A Notice is one event.
type Notice = lockview.Notice

// The events of .ctl/events. EventObserved is only for a Report.
const (
	EventWait     Event = "wait"
	EventGrant    Event = "grant"
	EventRelease  Event = "release"
	EventTimeout  Event = "timeout"
	EventCancel   Event = "cancel"
	EventDeadlock Event = "deadlock"
	EventSelfWait Event = "self-wait"
	EventUndone   Event = "undone"
	EventJobStart Event = "job-start"
	EventJobEnd   Event = "job-end"
	EventObserved Event = "observed"
)

// Subscribe returns the events from now on.
func (s *Service) Subscribe() *Subscription { return s.events.Subscribe() }

// Announce publishes EventJobStart, EventJobEnd or EventUndone for a hold that is
// yet to be released. A job's event has one row, which names no resource. Only its
// end has an exit status.
func (h *Hold) Announce(event Event, outcome string, exit int) {
	if !h.s.events.Wanted() {
		return
	}
	n := h.notice(event)
	n.Outcome = outcome
	if event == EventJobEnd {
		n.Exit = &exit
	}
	if event != EventUndone {
		n.Rows = []enq.Row{{Token: h.Token(), Held: true, Since: time.Now()}}
	}
	h.s.events.Publish(n)
}

func (h *Hold) publish(event Event, detail lockview.Detail) {
	if h.s.events.Wanted() && event != h.announced {
		n := h.notice(event)
		n.Detail = detail
		h.s.events.Publish(n)
	}
}

// notice describes the owner only once, so that a release has the job and the
// command of its grant though the process has gone.
func (h *Hold) notice(event Event) lockview.Notice {
	if h.described.Load() == nil {
		h.described.CompareAndSwap(nil, new(h.s.viewAsRoot().Owner(h.Token(), h.entry.Owner())))
	}
	return lockview.Notice{Event: event, Rows: h.entry.Rows(), Owner: *h.described.Load()}
}
