package registry

import (
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// A section is the part of an open file that has yet to be sent. It is also a part of records.
type section struct {
	FD int
	// Inode and Device identify the file. Keeping it open keeps them from being used again.
	Device, Inode uint64
	From, To      int64
}

// openSection returns the whole of a file.
func openSection(root *os.Root, name string) (section, error) {
	file, err := root.Open(name)
	if err != nil {
		return section{}, err
	}
	defer file.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return section{}, err
	}
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return section{FD: fd, Device: st.Dev, Inode: st.Ino, To: st.Size}, err
}

// sections are read one after the other.
type sections []section

// read returns 0 at the end of the last.
func (all sections) read(p []byte) (int, error) {
	for i := range all {
		s := &all[i]
		if s.From == s.To {
			continue
		}
		n, err := unix.Pread(s.FD, p[:min(int64(len(p)), s.To-s.From)], s.From)
		if err != nil {
			return 0, err
		}
		s.From += int64(n)
		if n > 0 {
			return n, nil
		}
		s.To = s.From // it has shrunk
	}
	return 0, nil
}

func (all sections) claim(m *handover.Memory) {
	for _, s := range all {
		m.Claim(s.FD)
	}
}

// close must follow the end of any record that has them.
func (all sections) close() {
	for _, s := range all {
		_ = unix.Close(s.FD) // it was only read
	}
}
