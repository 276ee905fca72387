package fs

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// ownDescriptors is how many the daemon keeps for its own work, or else half
	// of its limit if that is less.
	ownDescriptors = 512
	// shareOfFree is how many times more descriptors a user may have than remain
	// free. So a user gets three quarters of what the other users leave.
	shareOfFree = 3
	// refusalLogGap keeps a program that goes on trying from filling the log.
	refusalLogGap = time.Minute
)

// descriptorShares counts the daemon's descriptors that serve each user's open
// files, so that a user who leaks files runs out alone.
type descriptorShares struct {
	log *slog.Logger

	mu     sync.Mutex
	free   int
	used   map[uint32]int
	logged time.Time
}

func newDescriptorShares(limit int, log *slog.Logger) *descriptorShares {
	return &descriptorShares{log: log, free: limit - min(limit/2, ownDescriptors), used: map[uint32]int{}}
}

// admit fails with EMFILE if the user may open nothing more.
func (s *descriptorShares) admit(uid uint32) error {
	s.mu.Lock()
	used := s.used[uid]
	admitted := used < shareOfFree*s.free
	tell := !admitted && time.Since(s.logged) > refusalLogGap
	if tell {
		s.logged = time.Now()
	}
	s.mu.Unlock()
	if admitted {
		return nil
	}
	if tell {
		s.log.Warn("a user has too many open files; find the leak with 'dsfs locks', or raise the daemon's limit (ulimit -n, LimitNOFILE)",
			"uid", uid, "descriptors", used)
	}
	return unix.EMFILE
}

// add counts descriptors that have been opened for a user, or closed if n is negative.
func (s *descriptorShares) add(uid uint32, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free -= n
	s.used[uid] += n
	if s.used[uid] == 0 {
		delete(s.used, uid)
	}
}
