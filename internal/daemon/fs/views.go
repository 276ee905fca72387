package fs

import (
	"golang.org/x/sys/unix"

	"dsfs/enq"
)

// QueueSurvivor is for one who holds a dataset, and will open it in the backing
// directory. It reports whether a survivor of an earlier daemon is in the way.
// That then has a hold in the table, and the caller must queue afresh.
func (s *Server) QueueSurvivor(name string, mode enq.Mode) (bool, error) {
	f := s.files
	if !f.hosts.alone() {
		return false, nil
	}
	fd, err := f.Store.OpenAt(name, backingFlags(unix.O_RDONLY), 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return false, err
	}
	n := f.nodes.find(&st)
	if n == nil {
		n = &node{file: idOf(&st)}
	}
	if theirs, found := f.survivor(n, fd); !found || theirs == enq.Shared && mode == enq.Shared {
		return false, nil
	}
	_, err = f.queueBehindSurvivor(n, fd, f.Locks.Claims(nil, s.File(name), mode))
	return true, err
}
