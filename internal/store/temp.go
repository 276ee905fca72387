package store

import (
	"golang.org/x/sys/unix"
)

// A Temp is a regular file that has no name in the store as yet.
type Temp struct {
	// FD is open for reading and writing, until Discard.
	FD int

	store *Store
	// standIn is its name in tempDir, on a filesystem that lacks O_TMPFILE.
	standIn string
}

// CreateTemp makes an unnamed file for the user, as if in the directory that
// dir has open.
func (s *Store) CreateTemp(u User, dir int, mode uint32) (*Temp, error) {
	t := &Temp{store: s}
	err := u.Do(func() (err error) {
		t.FD, err = unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, mode)
		return err
	})
	if err == unix.EOPNOTSUPP {
		err = t.createStandIn(u, dir, mode)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Temp) createStandIn(u User, dir int, mode uint32) error {
	var parent unix.Stat_t
	if err := unix.Fstat(dir, &parent); err != nil {
		return err
	}
	err := t.store.inTempDir(func(temps int) (err error) {
		t.standIn = uniqueName()
		t.FD, err = unix.Openat(temps, t.standIn, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, mode)
		return err
	})
	if err != nil || !u.Differs() {
		return err
	}
	if parent.Mode&unix.S_ISGID != 0 {
		u.GID = parent.Gid
	}
	if err = unix.Fchown(t.FD, int(u.UID), int(u.GID)); err != nil {
		t.Discard()
	}
	return err
}

func (s *Store) inTempDir(f func(temps int) error) error {
	dir, err := s.state.own.Open(tempDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return f(int(dir.Fd()))
}

// Discard closes the file. Unless it has been given a name, it is gone.
func (t *Temp) Discard() {
	_ = unix.Close(t.FD)
	t.dropStandIn()
}

func (t *Temp) dropStandIn() {
	if t.standIn != "" {
		_ = t.store.state.own.Remove(tempDir + "/" + t.standIn) // or else at the next mount
		t.standIn = ""
	}
}

// Link gives the file a name that is not yet taken, in the directory that dir
// has open. The caller has checked that the user may.
func (t *Temp) Link(dir int, base string) error {
	err := unix.Linkat(unix.AT_FDCWD, FDPath(t.FD), dir, base, unix.AT_SYMLINK_FOLLOW)
	if err == nil {
		t.dropStandIn()
	}
	return err
}
