package spool

import (
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	dirPrefix = "dsfs-worker-"
	// lockedMarker is made in a WorkDir once that is locked. Without it, a
	// directory that has no lock may be one that is just being made.
	lockedMarker = "/locked"
)

// A WorkDir is a worker's temporary directory. Its maker holds a flock on it, so
// if SIGKILL leaves it behind, the user's next queue can tell, and removes it.
type WorkDir struct {
	Path string
	lock *os.File
}

var sweepOnce sync.Once

// NewWorkDir makes a directory that has the empty directory Private in it.
func NewWorkDir() (*WorkDir, error) {
	sweepOnce.Do(func() { sweep(Dir()) })
	path, err := os.MkdirTemp(Dir(), dirPrefix)
	if err != nil {
		return nil, Explain(err)
	}
	d := &WorkDir{Path: path}
	// Where flock fails, as on NFS, the directory is never swept.
	d.lock, err = os.Open(path)
	if err == nil && unix.Flock(int(d.lock.Fd()), unix.LOCK_SH) == nil {
		err = os.WriteFile(path+lockedMarker, nil, 0o600)
	}
	if err == nil {
		err = os.Mkdir(d.Private(), 0o700)
	}
	if err != nil {
		_ = d.Remove() // the first error says more
		return nil, Explain(err)
	}
	return d, nil
}

// Private returns the part of the directory that commands may use.
func (d *WorkDir) Private() string { return d.Path + "/private" }

// Remove removes the directory and all that is in it.
func (d *WorkDir) Remove() error {
	defer d.lock.Close()
	return os.RemoveAll(d.Path)
}

// sweep removes the user's WorkDirs whose makers have died. What it cannot
// remove stays for the next sweep.
func sweep(parent string) {
	dir, err := os.Open(parent)
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if strings.HasPrefix(name, dirPrefix) {
			removeIfAbandoned(filepath.Join(parent, name))
		}
	}
}

func removeIfAbandoned(path string) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if unix.Fstat(fd, &st) == nil && int(st.Uid) == os.Geteuid() &&
		unix.Access(path+lockedMarker, unix.F_OK) == nil && unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.RemoveAll(path)
	}
}
