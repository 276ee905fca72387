package store

import (
	"path"

	"golang.org/x/sys/unix"
)

// Refresh makes this host see what other hosts have done to the names. A client
// of NFS goes on believing a file's size, and that a name exists or does not,
// until it next asks the server about the file or its directory.
func (s *Store) Refresh(names ...string) {
	done := map[string]bool{}
	var refresh func(name string)
	refresh = func(name string) {
		if done[name] {
			return
		}
		done[name] = true
		if name != "." {
			refresh(path.Dir(name))
		}
		// Whatever fails here will fail again for the one who uses the name.
		if fd, err := s.OpenAt(name, unix.O_PATH, 0); err == nil {
			_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
			_ = unix.Close(fd)
		}
	}
	for _, name := range names {
		refresh(name)
	}
}
