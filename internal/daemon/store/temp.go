package store

import (
	"golang.org/x/sys/unix"
)

// A Temp is a regular file that has no name in the store as yet.
type Temp struct {
	// FD is open for reading and writing, until Discard.
	FD int

	store *Store
	// tempName is its name in TempDir, on a filesystem that lacks O_TMPFILE.
	tempName string
	// resumed is set if an earlier daemon made it.
	resumed bool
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
		err = t.createNamed(u, dir, mode)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// HiddenName returns what ResumeTemp needs besides FD.
func (t *Temp) HiddenName() string { return t.tempName }

// ResumeTemp returns a Temp that the last daemon made.
func (s *Store) ResumeTemp(fd int, hiddenName string) *Temp {
	return &Temp{FD: fd, store: s, tempName: hiddenName, resumed: true}
}

func (t *Temp) createNamed(u User, dir int, mode uint32) error {
	var parent unix.Stat_t
	if err := unix.Fstat(dir, &parent); err != nil {
		return err
	}
	err := t.store.inTempDir(func(temps int) (err error) {
		t.tempName = uniqueName()
		t.FD, err = unix.Openat(temps, t.tempName, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_CLOEXEC, mode)
		return err
	})
	if err != nil || !u.Differs() {
		return err
	}
	if parent.Mode&unix.S_ISGID != 0 {
		u.GID = parent.Gid
	}
	err = unix.Fchown(t.FD, int(u.UID), int(u.GID))
	if err != nil {
		t.Discard()
	}
	return err
}

func (s *Store) inTempDir(f func(temps int) error) error {
	dir, err := s.state.own.Open(TempDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return f(int(dir.Fd()))
}

// Discard closes the file. Unless it has been given a name, it is gone.
func (t *Temp) Discard() {
	_ = unix.Close(t.FD)
	t.dropTempName()
}

func (t *Temp) dropTempName() {
	if t.tempName != "" {
		_ = t.store.state.own.Remove(TempDir + "/" + t.tempName) // or else at the next mount
		t.tempName = ""
	}
}

// Link gives the file a name that is not yet taken, in the directory that dir
// has open. The caller has checked that the user may.
func (t *Temp) Link(dir int, base string) error {
	err := unix.Linkat(unix.AT_FDCWD, FDPath(t.FD), dir, base, unix.AT_SYMLINK_FOLLOW)
	if err == nil {
		t.dropTempName()
	}
	return err
}
