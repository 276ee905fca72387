package ctlserver

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/vfile"
)

// stats is the tree in which 'dsfs why' resolves paths. It has the names and
// links of peek, but gives up on stuck storage, and a file reads as its identity.
type stats struct {
	peek     peek
	sight    *Sight
	activity *activity.Tracker
}

func (s stats) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	if len(path) == 0 {
		return directory{}.Stat(c, nil)
	}
	entry, err := stuck.Ask(s.sight.storage(c.UID), strings.Join(path, "/"), func() (vfile.Info, error) { return s.peek.Stat(c, path) })
	return vfile.Info{Mode: entry.Mode, Target: entry.Target}, err
}

func (stats) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, nil }

func (s stats) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	if writes(flags) {
		return nil, unix.EROFS
	}
	return vfile.OpenSnapshot(call, func() (vfile.Snapshot, error) { return s.identity(call.Caller(), path) })
}

func (s stats) identity(c vfile.Caller, path []string) (vfile.Snapshot, error) {
	return stuck.Ask(s.sight.storage(c.UID), strings.Join(path, "/"), func() (vfile.Snapshot, error) {
		fd, err := s.peek.open(c, path, unix.O_PATH)
		if err != nil {
			return nil, err
		}
		defer unix.Close(fd)
		var st unix.Stat_t
		err = unix.Fstat(fd, &st)
		id := ctl.Identity{Inode: st.Ino, Links: uint64(st.Nlink), Modified: time.Unix(st.Mtim.Unix())} //nolint:unconvert // it is narrower on some processors
		if writer, ok := s.activity.Writer(strings.Join(path, "/")); ok {
			id.Writer = &writer
		}
		return jsonl.Line(id), err
	})
}
