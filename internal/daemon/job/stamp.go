package job

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
)

const (
	// absent is the stamp of a name that leads nowhere.
	absent = "absent"
	// fileStamp has no inode or change time, which a restore does not put back.
	fileStamp = "%d bytes at %d.%d"
	// maxStamped is how many names of a directory's tree its stamp covers.
	maxStamped = 100_000
)

// encode returns a dataset's name as a progress has it, and decode undoes that.
func encode(name string) string { return url.PathEscape(name) }

func decode(name string) string {
	name, _ = url.PathUnescape(name) // a damaged name is "", which leads nowhere
	return name
}

// stamper returns a function that describes a dataset, by its encoded name, in a
// way that changes when it is written. It looks at each name once.
func (m *Manager) stamper(u store.User) func(name string) string {
	seen := stamps{}
	return func(name string) string {
		if seen[name] == "" {
			m.Store.Refresh(decode(name))
			budget := maxStamped
			_ = u.Do(func() error { // if that fails the stamp is empty, and matches none
				seen[name] = m.stamp(decode(name), &budget)
				return nil
			})
		}
		return seen[name]
	}
}

func (m *Manager) stamp(name string, budget *int) string {
	*budget--
	st, err := m.Store.Stat(name)
	switch {
	case err != nil:
		return absent
	case st.Mode&unix.S_IFMT != unix.S_IFDIR:
		return fmt.Sprintf(fileStamp, st.Size, st.Mtim.Sec, st.Mtim.Nsec)
	}
	var names []string
	if fd, err := m.Store.OpenAt(name, unix.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		dir := os.NewFile(uintptr(fd), name)
		names, _ = dir.Readdirnames(0) // a part of the list gives another stamp
		_ = dir.Close()
	}
	slices.Sort(names)
	sum := sha256.New()
	for _, base := range names {
		if child := path.Join(name, base); child != dataset.StateDir && *budget > 0 {
			_, _ = io.WriteString(sum, base+"\x00"+m.stamp(child, budget)+"\x00")
		}
	}
	return fmt.Sprintf("tree %x", sum.Sum(nil)[:16])
}

// grown reports whether two stamps are of a file that has become longer.
func grown(was, now string) bool {
	var before, after int64
	_, err := fmt.Sscanf(was, "%d bytes", &before)
	_, _ = fmt.Sscanf(now, "%d bytes", &after) // anything else counts as empty
	return err == nil && after > before
}
