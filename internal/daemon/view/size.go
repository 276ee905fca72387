package view

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/vfile"
)

// A view's size is known only by making all of it. Programs such as tar trust the
// size, so stat(2) does that, and the tree remembers the answer.

// sizes has the sizes of views, by dataset. Its zero value is empty.
type sizes struct {
	mu    sync.Mutex
	known map[fileID]measurement
}

type measurement struct {
	of   state
	size int64
}

// A state tells one content and format of a file from another. Setting an
// attribute moves the change time.
type state struct {
	id                fileID
	size              int64
	modified, changed syscall.Timespec
}

func stateOf(file *os.File) (state, error) {
	var st syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &st)
	return state{fileID{st.Dev, st.Ino}, st.Size, st.Mtim, st.Ctim}, err
}

// unsettledFor returns how much longer a change to the file could leave its times
// as they are, since a filesystem's clock is coarse.
func (s state) unsettledFor() time.Duration {
	tick := 20 * time.Millisecond
	if s.changed.Nsec == 0 {
		tick = 2 * time.Second
	}
	age := time.Since(time.Unix(s.changed.Unix()))
	if age < -tick { // a file server's clock is ahead, so the age is unknown
		return 0
	}
	return tick - age
}

func (s *sizes) get(of state) (size int64, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.known[of.id]
	return m.size, m.of == of
}

func (s *sizes) set(of state, size int64) {
	const most = 100_000
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil {
		s.known = map[fileID]measurement{}
	}
	for id := range s.known { // in no order
		if len(s.known) < most {
			break
		}
		delete(s.known, id)
	}
	s.known[of.id] = measurement{of, size}
}

// slowToMeasure is the size from which a dataset is not measured needlessly.
const slowToMeasure = 256 << 10

// measure returns the size of a dataset's view. It takes no enqueue, as stat(2) of
// the dataset takes none.
//
// A view that cannot be read to its end seems one byte longer than what can be. So
// a program that copies it meets the error, and does not stop short with success.
func (t *textTree) measure(c vfile.Caller, name string) (int64, error) {
	file, _, err := t.open(c.User(), name, syscall.O_RDONLY)
	if err != nil {
		return 1, nil // the caller's own open will say why
	}
	defer file.Close()
	now, err := stateOf(file)
	if err != nil {
		return 0, err
	}
	if size, found := t.sizes.get(now); found {
		return size, nil
	}
	if now.size >= slowToMeasure {
		// The kernel asks for attributes to check each open. Without this, each
		// append would read the whole dataset.
		if proc.OpensToWrite(c.TID) {
			return 0, nil
		}
		time.Sleep(now.unsettledFor())
	}
	settled := now.unsettledFor() <= 0
	size, err := t.sizeOf(c, name, file)
	if errors.Is(err, syscall.EINTR) {
		return 0, err
	} else if err != nil {
		size++
	}
	// Other errors, such as those of a disk, may pass.
	if settled && (err == nil || errors.Is(err, syscall.EILSEQ) || errors.Is(err, syscall.EBADMSG)) {
		t.sizes.set(now, size)
	}
	return size, nil
}

// sizeOf returns how much of an open dataset's view can be read, and why no more can.
func (t *textTree) sizeOf(c vfile.Caller, name string, file *os.File) (int64, error) {
	r, err := t.newReader(name, file, nil)
	if err != nil {
		return 0, err
	}
	r.source.tid = c.TID
	return r.lines.Size()
}
