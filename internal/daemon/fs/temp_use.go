package fs

import (
	"fmt"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// UseTemp calls use with the backing descriptor of the file that a user has open
// with O_TMPFILE under that inode number.
func (s *Server) UseTemp(uid uint32, inode uint64, use func(fd int) error) error {
	t := s.files.temps.get(inode)
	if t == nil || t.uid != uid {
		return fmt.Errorf("no such temporary file is open: %w", unix.EBADF)
	}
	return t.use(func(file *store.Temp) error { return use(file.FD) })
}
