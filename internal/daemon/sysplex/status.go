package sysplex

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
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
	if rejoinError := s.rejoinError.Load(); err != nil && rejoinError != nil {
		return *rejoinError
	}
	return err
}

// Status returns the keys and values that the member adds to .ctl/status.
func (m *Member) Status() [][2]string {
	s := m.current.Load()
	lease := fmt.Sprintf("held (%v, renewed %v ago)", s.lease.ttl, s.lease.age().Round(time.Millisecond))
	members, dead := s.systems()
	if err := s.check(); err != nil {
		lease, members, dead = "lost ("+err.Error()+")", "unknown", "unknown"
	}
	return [][2]string{
		{"sysplex", m.config.Name},
		{"etcd", m.etcd.endpoints},
		{"members", members},
		{"recovering", dead},
		{"lease", lease},
		{"leases_lost", strconv.FormatInt(m.losses.Load(), 10)},
	}
}

// systems lists the live systems, and the dead ones that are yet to be recovered.
func (s *session) systems() (live, dead string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	alive, unrecovered := map[string]bool{}, s.replica.Systems()
	for system, holder := range s.members {
		unrecovered[system] = true
		if holder.Executor == "" {
			alive[system] = true
			delete(unrecovered, system)
		}
	}
	return list(alive), list(unrecovered)
}

func list(systems map[string]bool) string {
	return cmp.Or(strings.Join(slices.Sorted(maps.Keys(systems)), " "), "none")
}
