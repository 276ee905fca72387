package versions

import (
	"io"
	"io/fs"
	"iter"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// entries yields what is in a dataset's directory of the store, if it has one: its
// versions, and a directory for each dataset below it. It reads only as far as asked.
func (s *Store) entries(name string) iter.Seq2[fs.DirEntry, error] {
	return func(yield func(fs.DirEntry, error) bool) {
		place := path.Join(versionsDir, name)
		fd, err := s.files.OpenAt(place, unix.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			if !gone(err) {
				yield(nil, damaged(place, err))
			}
			return
		}
		dir := os.NewFile(uintptr(fd), store.FDPath(fd))
		defer dir.Close()
		for err == nil {
			var batch []fs.DirEntry
			batch, err = dir.ReadDir(64)
			for _, entry := range batch {
				if !yield(entry, nil) {
					return
				}
			}
		}
		if err != io.EOF && !gone(err) {
			yield(nil, err)
		}
	}
}

// Beneath yields the versions of a dataset and of all below it, in no order. It goes
// on after a directory that it cannot read.
func (s *Store) Beneath(name string) iter.Seq2[Version, error] {
	s.refresh(name)
	return func(yield func(Version, error) bool) { s.walk(name, yield) }
}

func (s *Store) walk(name string, yield func(Version, error) bool) (more bool) {
	for entry, err := range s.entries(name) {
		if err != nil {
			return yield(Version{}, err)
		}
		if entry.IsDir() {
			if !s.walk(path.Join(name, entry.Name()), yield) {
				return false
			}
		} else if v, ok := parseVersion(name, entry.Name()); ok && !yield(v, nil) {
			return false
		}
	}
	return true
}

// makeDir opens a directory of the private state with O_PATH. It first makes the
// directory, and those above it, if need be.
func (s *Store) makeDir(name string) (int, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY
	fd, err := s.files.OpenAt(name, flags, 0)
	if !gone(err) || path.Dir(name) == "." {
		return fd, damaged(name, err)
	}
	parent, err := s.makeDir(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, path.Base(name), 0o700); err != nil && err != unix.EEXIST {
		return -1, damaged(name, err)
	}
	return unix.Openat(parent, path.Base(name), flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// inDir runs a step in a dataset's directory of the store. Thinning, on any host,
// may remove that directory while it is still empty, so the step may be repeated.
func (s *Store) inDir(name string, step func(dir int) error) (err error) {
	const attempts = 8
	for range attempts {
		var dir int
		dir, err = s.makeDir(path.Join(versionsDir, name))
		if err == nil {
			err = step(dir)
			_ = unix.Close(dir)
		}
		if !gone(err) {
			break
		}
	}
	return err
}

// Sync makes the names of versions durable.
func (s *Store) Sync(kept ...Version) error {
	const fewest = 16 // for more directories than this, one syncfs is quicker
	dirs := map[string]bool{}
	for _, v := range kept {
		for dir := path.Dir(v.path()); dir != "." && !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
		if len(dirs) > fewest {
			return s.flush(versionsDir, unix.Syncfs)
		}
	}
	for dir := range dirs {
		if err := s.flush(dir, unix.Fsync); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) flush(dir string, how func(fd int) error) error {
	fd, err := s.files.OpenAt(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if gone(err) { // its versions have been thinned already
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return how(fd)
}
