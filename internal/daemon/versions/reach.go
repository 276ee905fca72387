package versions

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A Reach says who could get through the directories above a dataset when a version
// was kept. Without it, removing a private directory or opening it up would show
// everyone the files that it once had.
//
// It is Public, Private, or the name of a file in reachDir that lists gates.
type Reach string

const (
	// Public means that no directory kept anyone out.
	Public Reach = "all"
	// Private means that the directories are not known, so only the file's owner passes.
	Private Reach = "owner"
)

const reachDir = "reach"

// Reach returns the present Reach of a dataset, which need not exist.
func (s *Store) Reach(name string) Reach {
	gates, complete := s.gatesAbove(name)
	if !complete {
		return Private
	}
	if len(gates) == 0 {
		return Public
	}
	text, _ := json.Marshal(gates) // numbers and bytes cannot fail
	reach := reachOf(text)
	if _, known := s.gates(reach); known {
		return reach
	}
	if s.writeFile(path.Join(reachDir, string(reach)), text) != nil {
		return Private
	}
	return reach
}

func reachOf(text []byte) Reach {
	digest := sha256.Sum256(text)
	return Reach(hex.EncodeToString(digest[:8]))
}

// writeFile durably creates or replaces a file of the private state, and its directory.
func (s *Store) writeFile(name string, text []byte) error {
	if err := store.Private(s.files).MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	return store.WriteFile(s.files, name, text)
}

// gatesAbove returns the gates of the directories above a dataset that keep anyone
// out. complete is false if one of the directories is missing or cannot be examined.
func (s *Store) gatesAbove(name string) (gates []gate, complete bool) {
	complete = true
	for name != "." {
		name = path.Dir(name)
		g, err := s.gateAt(name, unix.O_DIRECTORY)
		if err != nil {
			complete = false
		} else if !g.public() {
			gates = append(gates, g)
		}
	}
	return gates, complete
}

func (s *Store) gateAt(name string, flags int) (gate, error) {
	fd, err := s.files.OpenAt(name, unix.O_PATH|flags, 0)
	if err != nil {
		return gate{}, err
	}
	defer unix.Close(fd)
	return gateOf(fd)
}

// gates returns what a Reach stands for, unless it is Private or its file is damaged.
func (s *Store) gates(reach Reach) (gates []gate, known bool) {
	if reach == Public || reach == Private {
		return nil, reach == Public
	}
	if cached, ok := s.reaches.Load(reach); ok {
		return cached.([]gate), true
	}
	text, err := store.Private(s.files).ReadFile(path.Join(reachDir, string(reach)))
	if err != nil || reachOf(text) != reach || json.Unmarshal(text, &gates) != nil {
		return nil, false
	}
	s.reaches.Store(reach, gates)
	return gates, true
}

// MayRead reports whether a user could read a version's file when it was kept, and can
// still read what is at its path now.
func (s *Store) MayRead(u store.User, v Version) bool { return s.may(u, v, unix.X_OK) }

// MayList is MayRead for a user who does not know the dataset's name.
func (s *Store) MayList(u store.User, v Version) bool { return s.may(u, v, unix.R_OK|unix.X_OK) }

// may takes the rights that the user needs on each directory.
func (s *Store) may(u store.User, v Version, rights uint32) bool {
	if u.UID == 0 {
		return true
	}
	file, ok := s.readable(u, v.path())
	if !ok {
		return false
	}
	owns := file.UID == u.UID
	then, known := s.gates(v.Reach)
	if !known && !owns {
		return false
	}
	now, _ := s.gatesAbove(v.Name)
	for _, g := range append(now, then...) {
		if !g.allows(u, rights) {
			return false
		}
	}
	if owns {
		return true
	}
	// An owner who makes a file private expects its past to be private too.
	if _, err := s.files.Stat(v.Name); gone(err) || err == unix.ENOTDIR {
		return s.searchable(u, v.Name)
	}
	_, ok = s.readable(u, v.Name)
	return ok && s.searchable(u, v.Name)
}

// readable returns a file's gate, and whether the user may read the file. It also asks
// the backing filesystem, which may have ACLs of another kind, as NFSv4 does.
func (s *Store) readable(u store.User, name string) (gate, bool) {
	fd, err := s.files.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return gate{}, false
	}
	defer unix.Close(fd)
	g, err := gateOf(fd)
	if err != nil || !g.allows(u, unix.R_OK) {
		return g, false
	}
	return g, u.Do(func() error { return unix.Faccessat2(fd, "", unix.R_OK, unix.AT_EACCESS|unix.AT_EMPTY_PATH) }) == nil
}

// searchable asks the backing filesystem whether a user gets as far as a name.
func (s *Store) searchable(u store.User, name string) bool {
	return u.Do(func() error {
		_, err := s.files.Stat(name)
		return err
	}) != unix.EACCES
}
