package sysplex

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"dsfs/internal/ctl"
)

var errJoining = errors.New("it is joining again")

// check returns why the session can take no requests, or nil.
func (s *session) check() error {
	s.mu.Lock()
	ready := s.ready
	s.mu.Unlock()
	err := s.lease.Err()
	if err == nil && !ready {
		return errJoining
	}
	if obstacle := s.obstacle.Load(); err != nil && obstacle != nil {
		return *obstacle
	}
	return err
}

// Status yields the keys and values that the member adds to .ctl/status.
func (m *Member) Status() iter.Seq2[string, string] {
	s := m.current.Load()
	lease := fmt.Sprintf("held (%v, renewed %v ago)", s.lease.ttl, s.lease.age().Round(time.Millisecond))
	members, dead := s.roll()
	if err := s.check(); err != nil {
		lease, members, dead = "lost ("+ctl.Escape(err.Error())+")", "unknown", "unknown"
	}
	return func(yield func(string, string) bool) {
		_ = yield("sysplex", ctl.Escape(m.config.Name)) && yield("etcd", ctl.Escape(m.etcd.endpoints)) &&
			yield("members", members) && yield("recovering", dead) &&
			yield("lease", lease) && yield("leases lost", strconv.FormatInt(m.losses.Load(), 10))
	}
}

// roll lists the live systems, and the dead ones that are yet to be settled.
func (s *session) roll() (live, dead string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alive, unsettled := map[string]bool{}, s.replica.Systems()
	for system, taken := range s.members {
		if unsettled[system] = true; taken.Executor == "" {
			alive[system] = true
			delete(unsettled, system)
		}
	}
	return list(alive), list(unsettled)
}

func list(systems map[string]bool) string {
	names := slices.Sorted(maps.Keys(systems))
	for i, name := range names {
		names[i] = ctl.Quote(name)
	}
	return cmp.Or(strings.Join(names, " "), "none")
}
