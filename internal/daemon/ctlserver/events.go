package ctlserver

import (
	"bytes"
	"encoding/json"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/vfile"
)

// An eventLine is one line of the events file.
type eventLine struct {
	Event locks.Event `json:"event"`
	Time  time.Time   `json:"time"`
	Count int         `json:"count,omitempty"`
	lockview.Detail
	*ctl.Lock
}

type eventStream struct {
	service *locks.Service
	viewer  vfile.Caller
	events  *locks.Subscription

	mu sync.Mutex
	// taken is encoded only as it is read, since its lines are far larger.
	taken  []locks.Notice
	unread bytes.Buffer
}

// eventsSize is what a subscription with a full backlog counts for.
const eventsSize = 512 << 10

func (o Options) events(c vfile.Caller) vfile.Stream {
	return &eventStream{service: o.Locks, viewer: c, events: o.Locks.Subscribe()}
}

func (*eventStream) Stream() {}

func (s *eventStream) Close() { s.events.Close() }

func (*eventStream) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (s *eventStream) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	// The viewer's groups are read from a thread, and the opener's may have gone.
	viewer := vfile.Caller{UID: s.viewer.UID, GID: s.viewer.GID}
	if reader := call.Caller(); reader.UID == viewer.UID {
		viewer.TID = reader.TID
	}
	for {
		if n := s.take(viewer, p); n > 0 {
			return n, nil
		}
		if err := call.Wait(s.events.Ready); err != nil {
			return 0, err
		}
	}
}

func (s *eventStream) take(viewer vfile.Caller, p []byte) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unread.Len() == 0 {
		// Encoding these lines to memory cannot fail.
		view, lines := s.service.View(viewer), json.NewEncoder(&s.unread)
		for s.unread.Len() < min(len(p), eventsSize/8) {
			if len(s.taken) == 0 {
				s.taken = s.events.Take()
				if len(s.taken) == 0 {
					break
				}
			}
			n := s.taken[0]
			s.taken = s.taken[1:]
			if n.Dropped > 0 {
				_ = lines.Encode(eventLine{Event: "dropped", Time: n.Time, Count: n.Dropped})
			}
			for _, row := range view.Notice(n) {
				_ = lines.Encode(eventLine{Event: n.Event, Time: n.Time, Detail: n.Detail, Lock: &row})
			}
		}
	}
	return copy(p, s.unread.Next(len(p)))
}
