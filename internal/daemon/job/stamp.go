package job

import (
	"crypto/sha256"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/stamp"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/store"
)

// maxStamped is how many names of a directory's tree its state covers.
const maxStamped = 100_000

// newLook returns a function that gives a dataset's state. It looks at each name once.
// The states stay in the daemon, and so need not be read as the job's user.
func newLook(s *store.Store) restart.Look {
	seen := map[string]restart.State{}
	return func(name string) restart.State {
		if seen[name] == restart.Unknown {
			s.Refresh(restart.Decode(name))
			budget := maxStamped
			seen[name] = stateOf(s, restart.Decode(name), &budget)
			if budget <= 0 {
				seen[name] = seen[name].Uncounted()
			}
		}
		return seen[name]
	}
}

func stateOf(s *store.Store, name string, budget *int) restart.State {
	*budget--
	st, err := s.Stat(name)
	switch {
	case err == unix.ENOENT || err == unix.ENOTDIR:
		return restart.Absent
	case err != nil:
		return restart.Unknown
	case st.Mode&unix.S_IFMT == unix.S_IFDIR:
		return treeState(s, name, budget)
	}
	content, err := s.Stamp(name)
	if err != nil { // it is a link or a device, or the daemon may not read it
		content = stamp.Stamp{Size: st.Size, Modified: st.Mtim.Nano(), Token: uint64(st.Mtim.Nano())}
	}
	return restart.File(content)
}

func treeState(s *store.Store, name string, budget *int) restart.State {
	var names []string
	if fd, err := s.OpenAt(name, unix.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		dir := os.NewFile(uintptr(fd), name)
		names, _ = dir.Readdirnames(0) // a part of the list gives another state
		_ = dir.Close()
	}
	slices.Sort(names)
	descriptions, contents := sha256.New(), sha256.New()
	for _, base := range names {
		if child := path.Join(name, base); child != dataset.StateDir && *budget > 0 {
			description, content := stateOf(s, child, budget).Parts()
			_, _ = io.WriteString(descriptions, base+"\x00"+description+"\x00")
			_, _ = io.WriteString(contents, base+"\x00"+content+"\x00")
		}
	}
	return restart.Tree(descriptions.Sum(nil), contents.Sum(nil))
}
