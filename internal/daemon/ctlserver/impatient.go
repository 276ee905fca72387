package ctlserver

import (
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// storagePatience is how long a table waits for the backing storage.
	storagePatience = time.Second
	// maxOverdue is how many threads one user's questions may leave stuck in it.
	maxOverdue = 32
)

// impatient asks the backing storage questions that a table can do without.
type impatient struct {
	mu sync.Mutex
	// overdue has, for each user, the names in the questions that were given up
	// and still run.
	overdue map[uint32][]string
}

// ask returns what a question about a name does, or ETIMEDOUT if that takes too
// long. It does not wait again for a name that is known to be stuck.
func ask[T any](im *impatient, uid uint32, name string, question func() (T, error)) (T, error) {
	var none, answer T
	if im.hopeless(uid, name) {
		return none, syscall.ETIMEDOUT
	}
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = question()
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-time.After(storagePatience):
		im.giveUp(uid, name, done)
		return none, syscall.ETIMEDOUT
	}
}

func (im *impatient) hopeless(uid uint32, name string) bool {
	im.mu.Lock()
	defer im.mu.Unlock()
	return len(im.overdue[uid]) >= maxOverdue || slices.Contains(im.overdue[uid], name)
}

// giveUp counts a question as overdue until it is done.
func (im *impatient) giveUp(uid uint32, name string, done <-chan error) {
	im.mu.Lock()
	defer im.mu.Unlock()
	if im.overdue == nil {
		im.overdue = map[uint32][]string{}
	}
	im.overdue[uid] = append(im.overdue[uid], name)
	go func() {
		<-done //nolint:errcheck // its asker has gone
		im.mu.Lock()
		defer im.mu.Unlock()
		at := slices.Index(im.overdue[uid], name)
		im.overdue[uid] = slices.Delete(im.overdue[uid], at, at+1)
	}()
}
