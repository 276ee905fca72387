package store

import (
	"time"

	"golang.org/x/sys/unix"
)

// Cut durably takes back what was appended to a dataset that the job holds. It also
// puts back the modification time, so that the dataset has its old change stamp.
func (s *Store) Cut(job Job, name string, size int64, modified time.Time) error {
	fd := -1
	err := s.change(job, name, func() (err error) {
		fd, err = s.OpenAt(name, unix.O_WRONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		return unix.Ftruncate(fd, size)
	})
	if fd >= 0 {
		defer unix.Close(fd)
	}
	if err != nil {
		return err
	}
	// Only its owner or root may set a file's time. Without it, the dataset only seems changed.
	_ = s.Changing(name, func() error {
		return unix.UtimesNano(FDPath(fd), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modified.UnixNano())})
	})
	return unix.Fsync(fd)
}
