package ctlserver

import (
	"bytes"
	"encoding/json"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/handover"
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
	slot    *handover.Slot

	mu sync.Mutex
	// taken is encoded only as it is read, since its lines are far larger.
	taken  []locks.Notice
	unread bytes.Buffer
	// seen numbers the last event that has been encoded, or reported as dropped, and
	// seenBefore is what it was before that.
	seen, seenBefore uint64
}

// eventsSize is what a subscription with a full backlog counts for.
const eventsSize = 512 << 10

// events reports, after a takeover, those that were still queued as dropped.
func (o Options) events(call vfile.Call) vfile.Stream {
	s := &eventStream{service: o.Locks, viewer: call.Caller(), events: o.Locks.Subscribe(), slot: vfile.SlotOf(call)}
	var r eventsRecord
	if s.slot.Load(&r) != nil {
		r = eventsRecord{Seen: s.events.After}
		s.slot.Save(r)
	}
	s.seen, s.seenBefore = r.Seen, r.Seen
	s.unread.Write(r.Unread)
	if r.Seen < s.events.After {
		s.taken = []locks.Notice{{Dropped: int(s.events.After - r.Seen), Time: time.Now()}}
	}
	return s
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
		if n := s.take(call, viewer, p); n > 0 {
			return n, nil
		}
		if err := call.Wait(s.events.Ready); err != nil {
			return 0, err
		}
	}
}

func (s *eventStream) take(call vfile.Call, viewer vfile.Caller, p []byte) int {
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
			s.seenBefore = s.seen
			s.seen += uint64(max(n.Dropped, 1))
			if n.Dropped > 0 {
				_ = lines.Encode(eventLine{Event: "dropped", Time: n.Time, Count: n.Dropped})
			}
			for _, row := range view.Notice(n) {
				_ = lines.Encode(eventLine{Event: n.Event, Time: n.Time, Detail: n.Detail, Lock: &row})
			}
		}
	}
	n := copy(p, s.unread.Next(len(p)))
	if n > 0 {
		vfile.Commit(call, p[:n], s.slot.Put(s.record()))
	}
	return n
}

// record keeps what is unread, which is all of one event. If that is long, it keeps only the
// line that may have been begun, or else each short read would copy all the rest.
func (s *eventStream) record() eventsRecord {
	const longest = 16 << 10
	unread := s.unread.Bytes()
	if len(unread) <= longest {
		return eventsRecord{s.seen, unread}
	}
	return eventsRecord{s.seenBefore, unread[:bytes.IndexByte(unread, '\n')+1]}
}
