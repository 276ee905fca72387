package lockview

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
)

// An Event is something that happens to a request.
type Event string

// A Detail is what some events say beyond their rows.
type Detail struct {
	// Evidence is that of a self-wait.
	Evidence string `json:"evidence,omitempty"`
	// Outcome says how a job or an undone write ended.
	Outcome string `json:"outcome,omitempty"`
	// Exit is a job's exit status.
	Exit *int `json:"exit,omitempty"`
}

// backlog is how many events a subscriber may fall behind by.
const backlog = 4096

// A Notice is an event or, if Event is empty, a count of events dropped.
type Notice struct {
	Dropped int
	Event   Event
	Time    time.Time
	Detail
	// Rows are the request's, and Owner is its owner.
	Rows  []enq.Row
	Owner Owner
}

// Notice returns the rows that an event is about, as the viewer may see them.
func (v *View) Notice(n Notice) (locks []ctl.Lock) {
	for _, row := range foldInodes(n.Rows) {
		locks = append(locks, v.lockOf(row, n.Owner))
	}
	return locks
}

// A Subscription receives events. It never holds up their source.
type Subscription struct {
	all *Events
	// Ready yields a value when Take may have something.
	Ready chan struct{}
	// After numbers the last event that came before the subscription.
	After uint64
	// These are guarded by all.mu.
	queue   []Notice
	dropped int
}

// Events has the subscriptions. The zero value is ready.
type Events struct {
	// Last numbers the events, if it is set before the first subscription. It may outlive the daemon.
	Last *atomic.Uint64

	count atomic.Int32
	mu    sync.Mutex
	set   map[*Subscription]struct{}
}

// Subscribe returns the events from now on.
func (all *Events) Subscribe() *Subscription {
	sub := &Subscription{all: all, Ready: make(chan struct{}, 1)}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.set == nil {
		all.set = map[*Subscription]struct{}{}
		all.Last = cmp.Or(all.Last, new(atomic.Uint64))
	}
	sub.After = all.Last.Load()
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

// Wanted reports whether anyone is subscribed.
func (all *Events) Wanted() bool { return all.count.Load() > 0 }

// Publish sends a notice to every subscriber, unless it has no rows.
func (all *Events) Publish(notice Notice) {
	if len(notice.Rows) == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.set) == 0 {
		return
	}
	all.Last.Add(1)
	notice.Time = time.Now()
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
