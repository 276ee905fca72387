package ctlserver

import (
	"io/fs"
	"sync"
	"syscall"

	"dsfs/internal/daemon/vfile"
)

const (
	// share is how much memory the control files that one user has open may keep.
	share = 64 << 20
	// Files up to smallFile have a share of their own, so that a user who has
	// leaked large tables can still read the status.
	smallFile = 4 << 10
)

// shares count the memory that open control files keep, so that a user who never
// closes them fails alone.
type shares struct {
	mu   sync.Mutex
	used map[account]int
}

type account struct {
	uid   uint32
	small bool
}

// charge counts size against a user until refund is called. A user who has
// nothing open may open a file of any size.
func (s *shares) charge(uid uint32, size int) (refund func(), err error) {
	a := account{uid, size <= smallFile}
	size = max(size, smallFile)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used[a] > 0 && s.used[a]+size > share {
		return nil, syscall.EMFILE
	}
	s.used[a] += size
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.used[a] -= size
		if s.used[a] == 0 {
			delete(s.used, a)
		}
	}, nil
}

// table returns a file whose content is made when it is opened.
func (s *shares) table(content func(vfile.Caller) (vfile.Snapshot, error)) file {
	return file{mode: readOnly, open: func(c vfile.Caller) (vfile.File, error) {
		text, err := content(c)
		if err != nil {
			return nil, err
		}
		refund, err := s.charge(c.UID, cap(text))
		return chargedTable{text, refund}, err
	}}
}

type chargedTable struct {
	vfile.Snapshot
	refund func()
}

func (t chargedTable) Close() { t.refund() }

// stream returns a file of which each open keeps at most about size bytes.
func (s *shares) stream(mode fs.FileMode, size int, open func(vfile.Caller) vfile.Stream) file {
	return file{mode: mode, open: func(c vfile.Caller) (vfile.File, error) {
		refund, err := s.charge(c.UID, size)
		if err != nil {
			return nil, err
		}
		return chargedStream{open(c), refund}, nil
	}}
}

// plainStream renames the field that embeds it, which would hide the method Stream.
type plainStream = vfile.Stream

type chargedStream struct {
	plainStream
	refund func()
}

func (s chargedStream) Close() {
	s.plainStream.Close()
	s.refund()
}
