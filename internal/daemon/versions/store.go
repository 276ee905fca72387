// Package versions is the one store of content that paths no longer have.
//
// The store mirrors the tree of datasets. Each dataset with versions has a directory
// there, with a plain file for each version. So keeping, listing or finding a version
// costs the same however many others there are, and the hosts of a sysplex need to
// agree on nothing. An index in memory serves thinning and the list of failures.
//
// The package takes no enqueues. Call nothing in it inside store.User.Do.
//
// Locks: index.mu is a leaf, and is never held across a call to the disk.
package versions

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/store"
)

const versionsDir = dataset.StateDir + "/versions"

// A Store keeps the versions of one backing directory.
type Store struct {
	// Log may be replaced before the Store is used.
	Log *slog.Logger

	files  *store.Store
	lastID atomic.Int64
	// reaches has the gates of each Reach that is known to be on the disk.
	reaches sync.Map
	index   index
	bounds  atomic.Pointer[rules.Bounds]
	// overfull wakes Run when the versions take more than thinAt bytes.
	thinAt   atomic.Int64
	overfull chan struct{}
	room     room
}

// Open returns the versions of a backing directory. It reads none of them, and
// writes nothing. They are thinned only while Run runs.
func Open(files *store.Store) (*Store, error) {
	s := &Store{Log: slog.New(slog.DiscardHandler), files: files, overfull: make(chan struct{}, 1)}
	s.index.init()
	s.room.measure = s.statfs
	s.room.changed = make(chan struct{}, 1)
	return s, s.loadBounds()
}

// NewID returns an ID that is later than any that it has returned before.
func (s *Store) NewID() ID {
	for {
		last := s.lastID.Load()
		next := max(last+1, time.Now().UnixMicro())
		if s.lastID.CompareAndSwap(last, next) {
			return ID(next)
		}
	}
}

// List returns the versions of a dataset, oldest first.
func (s *Store) List(name string) ([]Version, error) {
	s.refresh(name)
	var found []Version
	for entry, err := range s.entries(name) {
		if err != nil {
			return nil, err
		}
		if v, ok := parseVersion(name, entry.Name()); ok && !entry.IsDir() {
			found = append(found, v)
		}
	}
	slices.SortFunc(found, func(a, b Version) int { return cmp.Compare(a.ID, b.ID) })
	return found, nil
}

// Find returns one version of a dataset, or ENOENT.
func (s *Store) Find(name string, id ID) (Version, error) {
	s.refresh(name)
	if e, listed := s.index.find(name, id); listed { // which spares reading a long directory
		if _, err := s.files.Stat(e.path); err == nil {
			return e.version(), nil
		}
	}
	prefix := id.String()
	for entry, err := range s.entries(name) {
		if err != nil {
			return Version{}, err
		}
		file := entry.Name()
		if !strings.HasPrefix(file, prefix) || entry.IsDir() {
			continue
		}
		if v, ok := parseVersion(name, file); ok {
			return v, nil
		}
	}
	return Version{}, unix.ENOENT
}

// refresh shows this host the versions that others have kept of a dataset.
func (s *Store) refresh(name string) {
	if s.shared() {
		s.files.Refresh(path.Join(versionsDir, name))
	}
}

// Stat describes the file that holds a version.
func (s *Store) Stat(v Version) (unix.Stat_t, error) { return s.files.Stat(v.path()) }

// OpenContent opens a version with O_RDONLY or O_PATH. A symbolic link needs O_PATH.
func (s *Store) OpenContent(v Version, flags int) (*os.File, error) {
	fd, err := s.files.OpenAt(v.path(), flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), v.path()), nil
}

// Drop removes a version. It is no error if the version has gone already.
func (s *Store) Drop(v Version) error {
	defer s.removing()()
	s.index.remove(v.path())
	return s.unlink(v.path())
}

// unlink removes a file of the store, and then the directories that this empties.
func (s *Store) unlink(file string) error {
	err := s.unlinkAt(file, 0)
	if err != nil && !gone(err) {
		return err
	}
	if s.room.low.Load() {
		s.room.lastMade.Store(time.Now().UnixNano())
	}
	s.prune(path.Dir(file))
	return nil
}

// prune removes a directory of the store and those above it, for as long as they are empty.
func (s *Store) prune(dir string) {
	for dir != versionsDir && s.unlinkAt(dir, unix.AT_REMOVEDIR) == nil {
		dir = path.Dir(dir)
	}
}

func (s *Store) unlinkAt(name string, flags int) error {
	dir, err := s.files.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return unix.Unlinkat(dir, path.Base(name), flags)
}

// gone reports whether an error means that a file has been removed. NFS gives ESTALE
// if another host removes it.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) }

// damaged explains an error from a directory of the store.
func damaged(dir string, err error) error {
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EACCES) {
		return fmt.Errorf("the store of versions is damaged at or above %s (%v); in the backing directory, move aside what is not a directory that the daemon can use: %w", dir, err, unix.EIO)
	}
	return err
}
