package ctlserver

import (
	"path"
	"sync"

	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// Sight decides which datasets a user may know of: those that the user could
// find by listing directories. What stuck storage leaves in doubt is hidden.
type Sight struct {
	Store *store.Store

	mu sync.Mutex
	// guards has one for each user, so that one user's stuck questions leave room for another's.
	guards map[uint32]*stuck.Guard[string]
}

// storage returns what bounds a user's waits for the backing storage, by name.
func (s *Sight) storage(uid uint32) *stuck.Guard[string] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guards == nil {
		s.guards = map[uint32]*stuck.Guard[string]{}
	}
	if s.guards[uid] == nil {
		s.guards[uid] = new(stuck.Guard[string])
	}
	return s.guards[uid]
}

// Now returns the test for one look at a table. It is not safe for concurrent use.
func (s *Sight) Now(c vfile.Caller) func(name string) bool {
	return s.test(c.UID, sync.OnceValue(c.User), false)
}

// Past is Now for the history. It also hides a name whose directory has gone,
// since there is no telling who could list that.
func (s *Sight) Past(user store.User) func(name string) bool {
	return s.test(user.UID, func() store.User { return user }, true)
}

func (s *Sight) test(uid uint32, user func() store.User, mustExist bool) func(name string) bool {
	const maxKnown = 4096
	known, gaveUp := map[string]bool{}, false
	return func(name string) bool {
		dir := path.Dir(name)
		if may, ok := known[dir]; ok || gaveUp || name == "." {
			return may || name == "."
		}
		may, err := stuck.Ask(s.storage(uid), dir, func() (bool, error) {
			if mustExist {
				if _, err := s.Store.Stat(dir); err != nil {
					return false, nil //nolint:nilerr // whatever the cause, the name is hidden
				}
			}
			return s.Store.MaySee(user(), name), nil
		})
		if len(known) >= maxKnown {
			clear(known)
		}
		known[dir], gaveUp = may, err != nil
		return may
	}
}
