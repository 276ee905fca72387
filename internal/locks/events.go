package locks

import (
	"sync"
	"sync/atomic"
	"time"

	"dsfs/enq"
)

// An Event is something that happens to a request.
type Event string

// The events of .ctl/events.
const (
	EventWait     Event = "wait"
	EventGrant    Event = "grant"
	EventRelease  Event = "release"
	EventTimeout  Event = "timeout"
	EventCancel   Event = "cancel"
	EventDeadlock Event = "deadlock"
	EventSelfWait Event = "self-wait"
	EventObserved Event = "observed"
)

// backlog is how many events a subscriber may fall behind by.
const backlog = 4096

// A Notice is an event or, if Event is empty, a count of events dropped.
type Notice struct {
	Dropped int
	Event   Event
	Time    time.Time
	rows    []enq.Row
}

// A Subscription receives events. It never holds up their source.
type Subscription struct {
	all *subscribers
	// Ready yields a value when Take may have something.
	Ready chan struct{}
	// These are guarded by all.mu.
	queue   []Notice
	dropped int
}

type subscribers struct {
	count atomic.Int32
	mu    sync.Mutex
	set   map[*Subscription]struct{}
}

// Subscribe returns the events from now on.
func (s *Service) Subscribe() *Subscription {
	all := &s.events
	sub := &Subscription{all: all, Ready: make(chan struct{}, 1)}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.set == nil {
		all.set = map[*Subscription]struct{}{}
	}
	all.set[sub] = struct{}{}
	all.count.Add(1)
	return sub
}

// Take returns the events that have come since the last call.
func (sub *Subscription) Take() []Notice {
	sub.all.mu.Lock()
	defer sub.all.mu.Unlock()
	notices := sub.queue
	if sub.dropped > 0 {
		notices = append(notices, Notice{Dropped: sub.dropped, Time: time.Now()})
	}
	sub.queue, sub.dropped = nil, 0
	return notices
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.all.mu.Lock()
	defer sub.all.mu.Unlock()
	delete(sub.all.set, sub)
	sub.all.count.Add(-1)
}

// eventRows returns the hold's rows, if anyone is listening.
func (h *Hold) eventRows() []enq.Row {
	if h.s.events.count.Load() == 0 {
		return nil
	}
	return h.entry.Rows()
}

func (all *subscribers) publish(event Event, rows []enq.Row) {
	if len(rows) == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	notice := Notice{Event: event, Time: time.Now(), rows: rows}
	for sub := range all.set {
		if len(sub.queue) < backlog {
			sub.queue = append(sub.queue, notice)
		} else {
			sub.dropped++
		}
		select {
		case sub.Ready <- struct{}{}:
		default:
		}
	}
}
