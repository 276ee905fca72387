// Package store is the backing store: ordinary files under one directory,
// and dsfs's private state beside them.
//
// Every name is resolved from a descriptor, never through a symbolic link, so no
// swap of a link can lead a privileged daemon out of the tree, and the directory
// stays usable after a mount has covered it.
//
// The package takes no enqueues. Its callers hold them. Its one mutex, in
// dirFlusher, is never held across a call to the disk.
package store

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Store is an open backing directory.
type Store struct {
	root    int
	state   state
	flusher dirFlusher
	// flushing counts the calls of Flush, which form groups to flush the volume.
	flushing atomic.Int32
	groups   flushGroups
	volume   volume
	// onChange may be set while a sysplex is recovering a system.
	onChange atomic.Pointer[func(name string, step func() error) error]
	// These are set before any job runs.
	onUnlink       func(job Job, name string, plain func() error) error
	newGenerations func() ([]string, error)
}

// Options say how a Store is shared.
type Options struct {
	// System names this host.
	System string
	// Sysplex names the group of hosts that share the directory. If it is
	// empty, the Store has the directory to itself.
	Sysplex string
	// Table tells the sysplex's lock table from any other of that name.
	Table string
	// Inherited, if set, is the claim of the daemon that this one takes over from.
	Inherited *Claim
}

// A Claim is the descriptors by which a daemon has a backing directory.
type Claim struct {
	Root  int
	Locks []int
}

// Claim returns what a successor needs in order to open the directory.
func (s *Store) Claim() Claim {
	c := Claim{Root: s.root}
	for _, f := range s.state.locks {
		c.Locks = append(c.Locks, int(f.Fd()))
	}
	return c
}

// Open claims dir as a backing directory, creating its private state if need be.
func Open(dir string, opts Options) (*Store, error) {
	s := new(Store)
	var err error
	if opts.Inherited != nil {
		// It uses copies, so that the claim is still there for the next daemon if this one fails.
		s.state.inherited = opts.Inherited.Locks
		s.root, err = unix.FcntlInt(uintptr(opts.Inherited.Root), unix.F_DUPFD_CLOEXEC, 0)
	} else {
		s.root, err = unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open backing directory", Path: dir, Err: err}
	}
	if err := s.state.open(s, opts); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	s.volume = openVolume(s.state.dir)
	return s, nil
}

// ID is the same for all the systems of a sysplex that have this directory open,
// and for no other directory.
func (s *Store) ID() string { return s.state.id }

// Close gives the directory up.
func (s *Store) Close() {
	s.flusher.running.Wait()
	s.volume.close()
	s.state.close()
	_ = unix.Close(s.root)
}

// OpenAt opens name with the flags of open(2), and returns a descriptor that
// the caller must close. With O_PATH, a final symbolic link is itself opened.
// Errors are bare errnos.
func (s *Store) OpenAt(name string, flags int, mode uint32) (int, error) {
	return openBeneath(s.root, name, flags, mode)
}

// openParent returns an O_PATH descriptor of the directory that holds name,
// which the caller must close, and the last element of name.
func (s *Store) openParent(name string) (dir int, base string, err error) {
	dir, err = s.OpenAt(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0)
	return dir, path.Base(name), err
}

// Stat describes name, without following a final symbolic link.
func (s *Store) Stat(name string) (unix.Stat_t, error) {
	var st unix.Stat_t
	fd, err := s.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return st, err
	}
	defer unix.Close(fd)
	err = unix.Fstat(fd, &st)
	return st, err
}

func openBeneath(dir int, name string, flags int, mode uint32) (int, error) {
	// A tree can be deeper than one system call may name.
	if len(name) >= unix.PathMax {
		cut := strings.LastIndexByte(name[:unix.PathMax], '/')
		if cut <= 0 {
			return -1, unix.ENAMETOOLONG
		}
		step, err := openBeneath(dir, name[:cut], unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return -1, err
		}
		defer unix.Close(step)
		return openBeneath(step, name[cut+1:], flags, mode)
	}
	how := unix.OpenHow{
		Flags:   uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW),
		Mode:    uint64(mode),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	for {
		fd, err := unix.Openat2(dir, name, &how)
		if err == unix.EWOULDBLOCK && how.Flags&unix.O_NONBLOCK != 0 {
			how.Flags &^= unix.O_NONBLOCK // a lease on the file is being broken
		} else if err != unix.EINTR {
			return fd, err
		}
	}
}

// FDPath returns a path that leads to whatever fd has open, for the system
// calls that take no O_PATH descriptor.
func FDPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
