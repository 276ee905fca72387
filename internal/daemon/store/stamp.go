package store

import (
	"golang.org/x/sys/unix"

	"dsfs/internal/common/stamp"
)

// Stamp returns the change stamp of a regular file. Do not call it inside User.Do.
func (s *Store) Stamp(name string) (stamp.Stamp, error) {
	fd, err := s.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return stamp.Stamp{}, err
	}
	defer unix.Close(fd)
	return stamp.Backing(fd)
}
