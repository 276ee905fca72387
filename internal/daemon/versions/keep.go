package versions

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/store"
)

// ErrKind means that a file has no content to keep: it is neither a regular file
// nor a symbolic link.
var ErrKind = errors.New("only a regular file or a symbolic link can be a version")

// Move takes the file called base out of the directory that dir has open, and keeps
// it. That is one rename, unless the file has other names or is in another filesystem
// or project. After an error the file is still there. ENOENT means that it was not.
func (s *Store) Move(dir int, base string, n Note) (Version, error) {
	fd, err := unix.Openat(dir, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return Version{}, err
	}
	v, copied, err := s.keep(fd, n, func(to int, file string) error { return unix.Renameat(dir, base, to, file) })
	_ = unix.Close(fd) // before the unlink, for which NFS would otherwise leave a .nfs file
	if err != nil {
		return v, err
	} else if !copied {
		s.Adopt(v)
		return v, nil
	}
	if err := s.Sync(v); err != nil {
		return v, err
	}
	err = unix.Unlinkat(dir, base, 0)
	if err != nil && !gone(err) {
		_ = s.Drop(v) // the path still has the content
	}
	return v, err
}

// Link keeps a file that is about to lose its name, without a copy if that is its only
// one. fd may be open with O_PATH. Call Adopt once the name has gone, or else Drop.
func (s *Store) Link(fd int, n Note) (Version, error) {
	v, copied, err := s.keep(fd, n, func(to int, file string) error {
		return linked(unix.Linkat(unix.AT_FDCWD, store.FDPath(fd), to, file, unix.AT_SYMLINK_FOLLOW))
	})
	if err == nil && copied {
		err = s.Sync(v)
	}
	return v, err
}

// Adopt stops a version from counting towards the project quota of the directory that it
// came from. Otherwise removing files would never make room there.
func (s *Store) Adopt(v Version) {
	if fd, err := s.files.OpenAt(v.path(), unix.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
		store.JoinStateProject(s.files, fd)
		_ = unix.Close(fd)
	}
}

// Copy keeps what a file has from n.Offset on, by a reflink where there are any.
// fd may be open with O_PATH. If it is not, its position may change.
func (s *Store) Copy(fd int, n Note) (Version, error) {
	v, _, err := s.keep(fd, n, nil)
	return v, err
}

// MarkAbsent records that a dataset had no file until now.
func (s *Store) MarkAbsent(n Note) (Version, error) {
	n.Why = Absent
	v := Version{Note: s.complete(n)}
	err := s.inDir(v.Name, func(dir int) error {
		return linked(unix.Mknodat(dir, v.fileName(), unix.S_IFREG|0o444, 0))
	})
	if err == nil {
		s.added(v, &unix.Stat_t{Uid: n.UID})
	}
	return v, err
}

// linked takes a name that exists for the work of an earlier attempt.
func linked(err error) error {
	if err == unix.EEXIST {
		return nil
	}
	return err
}

func (s *Store) complete(n Note) Note {
	if n.ID == 0 {
		n.ID = s.NewID()
	}
	if n.Reach == "" {
		n.Reach = s.Reach(n.Name)
	}
	return n
}

// keep stores the file that fd has open. If it can, it has adopt give the file itself
// a name in the store. Otherwise it makes a copy.
func (s *Store) keep(fd int, n Note, adopt func(dir int, file string) error) (v Version, copied bool, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return v, false, err
	}
	if kind := st.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFLNK {
		return v, false, ErrKind
	}
	if !n.Why.discarded() && mark.Of(fd, &st).IsIncomplete() { // an undo must not pass it off as whole
		n.Why = Failed
	}
	v = Version{Note: s.complete(n), Size: st.Size}
	// A write through another name of the file would change the version.
	copied = adopt == nil || st.Nlink != 1
	if !copied {
		err = s.WithRoom(st.Uid, func() error {
			return s.inDir(v.Name, func(dir int) error { return adopt(dir, v.fileName()) })
		})
		// EPERM is from a filesystem without links, or for a file that is another user's.
		copied = err == unix.EXDEV || err == unix.EPERM || err == unix.EOPNOTSUPP
	}
	if copied {
		from := int64(0)
		if adopt == nil {
			from = min(n.Offset, st.Size)
		}
		v.Size -= from
		st.Blocks = min(st.Blocks, v.Size/512+1)
		err = s.WithRoomFor(st.Uid, st.Blocks*512, func() error {
			return s.inDir(v.Name, func(dir int) error { return s.copyInto(dir, v.fileName(), fd, &st, from) })
		})
	}
	if err == nil {
		s.added(v, &st)
	}
	return v, copied, err
}

// copyInto copies a file from an offset on. The copy gets its name only once it is whole.
func (s *Store) copyInto(dir int, file string, fd int, st *unix.Stat_t, offset int64) error {
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return copyLink(dir, file, fd, st)
	}
	from, err := reopen(fd)
	if err != nil {
		return err
	}
	defer from.Close()
	temp, err := s.files.CreateTemp(store.User{}, dir, 0o600)
	if err != nil {
		return err
	}
	defer temp.Discard()
	to, err := duplicate(temp.FD)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := copyFrom(to, from, offset); err != nil {
		return err
	}
	if store.CopyMetadata(store.User{}, temp.FD, fd) != nil {
		// The daemon may not give the copy the file's owner or ACL, so no one else may read it.
		if err := to.Chmod(0o600); err != nil {
			return err
		}
	}
	_ = unix.UtimesNano(store.FDPath(temp.FD), []unix.Timespec{st.Atim, st.Mtim}) // the content is what matters
	if err := to.Sync(); err != nil {
		return err
	}
	return linked(temp.Link(dir, file))
}

func copyFrom(to, from *os.File, offset int64) error {
	if offset == 0 {
		return store.CopyContent(to, from, func() error { return nil })
	}
	if _, err := from.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err := io.Copy(to, from)
	return err
}

func copyLink(dir int, file string, fd int, st *unix.Stat_t) error {
	target, err := ReadLink(fd)
	if err != nil {
		return err
	}
	if err := linked(unix.Symlinkat(target, dir, file)); err != nil {
		return err
	}
	_ = unix.Fchownat(dir, file, int(st.Uid), int(st.Gid), unix.AT_SYMLINK_NOFOLLOW) // only root may
	return nil
}

// ReadLink returns the target of the symbolic link that fd has open with O_PATH.
func ReadLink(fd int) (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", target)
	return string(target[:max(n, 0)]), err
}

// reopen opens a file for reading. If its mode no longer allows that, fd itself may
// still be open for reading.
func reopen(fd int) (*os.File, error) {
	file, err := os.Open(store.FDPath(fd))
	if !errors.Is(err, os.ErrPermission) {
		return file, err
	}
	if _, unreadable := unix.Pread(fd, make([]byte, 1), 0); unreadable != nil {
		return nil, err
	}
	return duplicate(fd)
}

func duplicate(fd int) (*os.File, error) {
	twin, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(twin), "version"), nil
}
