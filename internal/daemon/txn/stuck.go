package txn

import (
	"slices"
	"time"
)

// retryDelay is the pause between attempts to undo a transaction on failing storage.
const retryDelay = time.Second

// A Holder keeps everyone from names until release is called.
type Holder func(names []string) (release func())

// A stuckTxn is one that recovery could not end.
type stuckTxn struct {
	*Txn
	held     []string
	attended bool
}

// SetHolder has the names that recovery cannot put back held, and tried again until
// that works or stop is closed. Those from before the call are held when it returns.
func (j *Journal) SetHolder(hold Holder, stop <-chan struct{}) {
	j.mu.Lock()
	j.holder, j.stop = hold, stop
	j.mu.Unlock()
	j.attend()
}

// Held returns the names that recovery has yet to put back.
func (j *Journal) Held() []string { return j.heldAfter(nil) }

// heldAfter is Held for the transactions that are newer than t, which may be nil.
func (j *Journal) heldAfter(t *Txn) (names []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.stuck {
		if s.Txn == t {
			break
		}
		names = append(names, s.held...)
	}
	return names
}

func (j *Journal) keepStuck(t *Txn, held []string) {
	t.mu.Lock()
	_ = t.setState(func(s *state) { s.held = 1 }) // without it, other systems' recoveries wait
	t.mu.Unlock()
	j.mu.Lock()
	j.stuck = append(j.stuck, &stuckTxn{Txn: t, held: held})
	j.mu.Unlock()
	j.attend()
}

func (j *Journal) attend() {
	j.mu.Lock()
	hold, stop := j.holder, j.stop
	var waiting []*stuckTxn
	for _, s := range j.stuck {
		if hold != nil && !s.attended {
			s.attended, waiting = true, append(waiting, s)
		}
	}
	j.mu.Unlock()
	for _, s := range waiting {
		release := hold(s.held)
		go func() {
			defer release()
			j.retry(s, stop)
		}()
	}
}

func (j *Journal) retry(s *stuckTxn, stop <-chan struct{}) {
	defer func() {
		s.Abandon()
		j.mu.Lock()
		defer j.mu.Unlock()
		j.stuck = slices.DeleteFunc(j.stuck, func(other *stuckTxn) bool { return other == s })
	}()
	for s.fenced() == nil {
		select {
		case <-stop:
			return
		case <-time.After(retryDelay):
		}
		if _, err := s.settle(); err == nil {
			j.log.Info("a transaction has been undone at last", "names", abridge(s.held))
			return
		}
	}
}
