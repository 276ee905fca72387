package ctlserver

import (
	"encoding/json"
	"errors"
	"io"
	"sync"
	"syscall"

	"dsfs/internal/common/history"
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

	mu     sync.Mutex
	query  []byte
	reader *history.Reader
	unread []byte
}

func (o Options) history(c vfile.Caller) vfile.Stream {
	s := &historyStream{log: o.History}
	if c.UID != 0 {
		s.viewer = &history.Viewer{UID: c.UID, MaySee: o.Sight.Past(c)}
	}
	return s
}

func (*historyStream) Stream() {}

func (*historyStream) Close() {}

func (s *historyStream) Write(_ vfile.Call, p []byte) error {
	// The writers of this file share an inode, so none may wait for a read.
	if !s.mu.TryLock() {
		return syscall.EBUSY
	}
	defer s.mu.Unlock()
	switch {
	case s.reader != nil:
		return syscall.EBUSY
	case len(s.query)+len(p) > maxQuery:
		return syscall.EMSGSIZE
	}
	s.query = append(s.query, p...)
	return nil
}

func (s *historyStream) Read(_ vfile.Call, p []byte, _ int64) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader == nil {
		var q history.Query
		if len(s.query) > 0 && json.Unmarshal(s.query, &q) != nil {
			return 0, syscall.EINVAL
		}
		s.reader, err = s.log.Read(q, s.viewer)
		if err != nil {
			return 0, err
		}
	}
	for n < len(p) && err == nil {
		if len(s.unread) == 0 {
			s.unread, err = s.reader.Next()
		}
		copied := copy(p[n:], s.unread)
		n, s.unread = n+copied, s.unread[copied:]
	}
	if n > 0 || errors.Is(err, io.EOF) { // any other error comes again with the next read
		return n, nil
	}
	return 0, err
}
