package store

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// writeDurably gives a file in StateDir its name only once it is whole.
func (st *state) writeDurably(name string, data []byte) error {
	temp := path.Join(st.ownName, TempDir, uniqueName())
	err := st.writeNew(temp, data)
	if err == nil {
		err = st.dir.Rename(temp, name)
	}
	if err != nil {
		_ = st.dir.Remove(temp) // or else at the next mount
		return err
	}
	return st.sync(path.Dir(name))
}

// writeNew creates a file in StateDir, and flushes it.
func (st *state) writeNew(name string, data []byte) error {
	f, err := st.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

// sync makes the names in a directory of StateDir durable.
func (st *state) sync(dir string) error {
	f, err := st.dir.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// list returns the paths of what is in a directory of StateDir, if there is one.
func (st *state) list(dir string) ([]string, error) {
	f, err := st.dir.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	var names []string
	if err == nil {
		defer f.Close()
		names, err = f.Readdirnames(0)
	}
	if gone(err) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return names, err
}

// gone reports whether an error means that a file has been removed. NFS gives ESTALE
// if another host removes it, or its directory, while this one has that open.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) }

// anyFile returns a descriptor that is open on the store's filesystem.
func (st *state) anyFile() int { return int(st.locks[0].Fd()) }

// syncParent makes the names in dir durable. member is a file open in it.
func syncParent(dir, member int) error {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, os.ErrPermission) { // a drop box: writable but not readable
		return unix.Syncfs(member)
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fsync(fd)
}

func (s *Store) syncAll() error { return unix.Syncfs(s.state.anyFile()) }
