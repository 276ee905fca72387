package ctlserver

import (
	"io/fs"
	"sync"
	"syscall"

	"dsfs/internal/daemon/handover"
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
	// inherited has the steps of each messageStream of the last daemon, by its slot.
	inherited map[uint64]int
}

func newShares(m *handover.Memory) *shares {
	s := &shares{used: map[account]int{}, inherited: map[uint64]int{}}
	records, _ := handover.Load[chargeRecord](m) // without them, some files count for too little
	for _, r := range records {
		s.inherited[r.Value.Open] = r.Value.Steps
		m.Delete(&r.Record) // it is saved again if its file is still open
	}
	return s
}

type account struct {
	uid   uint32
	small bool
}

// charge counts size against a user until refund is called. A user who has
// nothing open may open a file of any size, and a file that is resumed is never refused.
func (s *shares) charge(uid uint32, size int, resumed bool) (refund func(), err error) {
	a := account{uid, size <= smallFile}
	size = max(size, smallFile)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !resumed && s.used[a] > 0 && s.used[a]+size > share {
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
	return file{mode: readOnly, open: func(call vfile.Call) (vfile.File, error) {
		text, err := vfile.OpenSnapshot(call, func() (vfile.Snapshot, error) { return content(call.Caller()) })
		if err != nil {
			return nil, err
		}
		refund, err := s.charge(call.Caller().UID, cap(text), vfile.SlotOf(call).Resumed())
		return chargedTable{text, refund}, err
	}}
}

type chargedTable struct {
	vfile.Snapshot
	refund func()
}

func (t chargedTable) Close() { t.refund() }

// stream returns a file of which each open keeps at most about size bytes.
func (s *shares) stream(mode fs.FileMode, size int, open func(vfile.Call) vfile.Stream) file {
	return file{mode: mode, open: func(call vfile.Call) (vfile.File, error) {
		refund, err := s.charge(call.Caller().UID, size, vfile.SlotOf(call).Resumed())
		if err != nil {
			return nil, err
		}
		return chargedStream{open(call), refund}, nil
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
