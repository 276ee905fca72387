package migrate

import (
	"net/url"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

// convertFailures makes a version of each file failed/UID/TIME-NAME. They are no reason
// to refuse a mount: one that cannot be moved stays for the next.
func (m *migration) convertFailures() {
	users, _ := m.list(failedDir)
	for _, user := range users {
		dir := path.Join(failedDir, user)
		if err := m.convertFailuresOf(dir); err != nil {
			m.log.Warn("failed writes that an older dsfs kept cannot be made versions yet", "directory", path.Join(dataset.StateDir, dir), "error", err)
		}
		_ = m.private.Remove(dir) // unless something is left
	}
	_ = m.private.Remove(failedDir)
}

func (m *migration) convertFailuresOf(name string) error {
	uid, err := strconv.ParseUint(path.Base(name), 10, 32)
	if err != nil {
		return err
	}
	dir, err := m.private.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	files, err := dir.Readdirnames(0)
	for _, file := range files {
		if failed := m.convertFailure(int(dir.Fd()), file, uint32(uid)); failed != nil {
			err = failed
		}
	}
	return err
}

func (m *migration) convertFailure(dir int, file string, uid uint32) error {
	stamp, escaped, _ := strings.Cut(file, "-")
	id, err := versions.ParseID(stamp)
	if err != nil {
		return err
	}
	// Only the end of a long name was kept, which may start anywhere.
	name, err := url.PathUnescape(escaped)
	if err != nil || dataset.CheckName(name) != nil {
		name = escaped
	}
	// A version is its owner's to read. The failure may have old content in it, so it
	// becomes the writer's only if they could read that.
	if err := m.store.MayHold(store.User{UID: uid, GID: m.groupOf(dir, file)}, name, false); err == nil {
		_ = unix.Fchownat(dir, file, int(uid), -1, unix.AT_SYMLINK_NOFOLLOW) // only root may, and need
	}
	_, err = m.versions.Move(dir, file, versions.Note{Name: name, Why: versions.Failed, UID: uid, ID: id, Reach: versions.Private})
	return err
}

// groupOf returns the group of a kept file that was the dataset itself, and otherwise no one's.
func (m *migration) groupOf(dir int, file string) uint32 {
	const nobody = 65534
	var st unix.Stat_t
	if unix.Fstatat(dir, file, &st, unix.AT_SYMLINK_NOFOLLOW) != nil || st.Gid == 0 {
		return nobody
	}
	return st.Gid
}
