package ctlserver

import (
	"encoding/json"
	"errors"
	"io"
	"sync"
	"syscall"

	"dsfs/internal/common/history"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

const (
	// historySize is what a query counts for. It has a buffer for each system.
	historySize = 2 << 20
	// maxQuery is the size limit of a query, in bytes.
	maxQuery = 1 << 20
)

// A historyStream reads as the entries that its user may see. What is written
// before the first read is a history.Query in JSON.
type historyStream struct {
	log    *history.Log
	viewer *history.Viewer
	slot   *handover.Slot

	mu sync.Mutex
	historyRecord
	reader *history.Reader
}

// settledHistory has the entry of a writer that has just failed, which is made at its release.
func (o Options) settledHistory(call vfile.Call) vfile.Stream {
	o.Locks.Settle()
	return o.history(call)
}

func (o Options) history(call vfile.Call) vfile.Stream {
	c := call.Caller()
	s := &historyStream{log: o.History, slot: vfile.SlotOf(call)}
	if s.slot.Load(&s.historyRecord) != nil {
		s.Groups = c.User().Groups // the stream may outlast the thread whose groups these are
		s.slot.Save(s.historyRecord)
	}
	if c.UID != 0 {
		s.viewer = &history.Viewer{UID: c.UID, MaySee: o.Sight.Past(store.User{UID: c.UID, GID: c.GID, Groups: s.Groups})}
	}
	return s
}

func (*historyStream) Stream() {}

func (*historyStream) Close() {}

func (s *historyStream) Write(call vfile.Call, p []byte) error {
	// The writers of this file share an inode, so none may wait for a read.
	if !s.mu.TryLock() {
		return syscall.EBUSY
	}
	defer s.mu.Unlock()
	switch {
	case s.Reading:
		return syscall.EBUSY
	case len(s.Query)+len(p) > maxQuery:
		return syscall.EMSGSIZE
	}
	s.Query = append(s.Query, p...)
	vfile.Commit(call, nil, s.slot.Put(s.historyRecord))
	return nil
}

func (s *historyStream) Read(call vfile.Call, p []byte, _ int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader == nil {
		var q history.Query
		if len(s.Query) > 0 && json.Unmarshal(s.Query, &q) != nil {
			return 0, syscall.EINVAL
		}
		s.reader, err = s.log.Read(q, s.viewer)
		if err != nil {
			s.reader = nil
			return 0, err
		}
		s.reader.Skip(s.Places)
		s.Reading = true
	}
	for n < len(p) && err == nil {
		if len(s.Unread) == 0 {
			s.Unread, err = s.reader.Next()
		}
		copied := copy(p[n:], s.Unread)
		n, s.Unread = n+copied, s.Unread[copied:]
	}
	if n > 0 || errors.Is(err, io.EOF) { // any other error comes again with the next read
		s.Places = s.reader.Places()
		vfile.Commit(call, p[:n], s.slot.Put(s.historyRecord))
		return n, nil
	}
	return 0, err
}
