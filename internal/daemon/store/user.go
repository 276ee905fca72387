package store

import (
	"fmt"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"
)

// A User is someone on whose behalf the store is used.
type User struct {
	UID    uint32 `json:"uid"`
	GID    uint32 `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
}

var daemonUID, daemonGID = uint32(os.Geteuid()), uint32(os.Getegid())

// Differs reports whether Do would change identity. Only root can, so any
// other daemon does everything as itself.
func (u User) Differs() bool { return daemonUID == 0 && (u.UID != 0 || u.GID != daemonGID) }

// Do runs f as the user, so that the backing filesystem checks permissions and
// quotas, and assigns owners, just as it would for them. The identity is the thread's,
// so f must do its work on the calling goroutine. Calls must not nest.
func (u User) Do(f func() error) error {
	if !u.Differs() {
		return f()
	}
	own, err := unix.Getgroups()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if u.UID != 0 {
		restore, err := heedLimits()
		if err != nil {
			return fmt.Errorf("act as user %d: %w", u.UID, err)
		}
		defer restore()
	}
	// Unlike package syscall's, these calls change only this thread.
	if err := unix.Setgroups(u.Groups); err != nil {
		return fmt.Errorf("act as user %d: %w", u.UID, err)
	}
	defer func() {
		// Root can always take back its own ids.
		_ = unix.Setfsuid(int(daemonUID))
		_ = unix.Setfsgid(int(daemonGID))
		_ = unix.Setgroups(own)
	}()
	_ = unix.Setfsgid(int(u.GID)) // these report no failure, hence the check below
	_ = unix.Setfsuid(int(u.UID))
	if now, _ := unix.SetfsuidRetUid(-1); uint32(now) != u.UID {
		return fmt.Errorf("act as user %d: %w", u.UID, unix.EPERM)
	}
	return f()
}

// MayHold reports why the user may not hold name: they may hold only what they
// could open that way, or create if it does not exist.
func (s *Store) MayHold(u User, name string, exclusive bool) error {
	return u.Do(func() error {
		want := uint32(unix.R_OK)
		if exclusive {
			want = unix.W_OK
		}
		for {
			err := s.access(name, want)
			if err != unix.ENOENT || name == "." {
				return err
			}
			name, want = path.Dir(name), unix.W_OK|unix.X_OK
		}
	})
}

// MayUse reports whether the user could read or write name, search it if it is a
// directory, or see it come if it does not exist. It is true if that cannot be told.
func (s *Store) MayUse(u User, name string) bool {
	return u.Do(func() error {
		for {
			st, err := s.Stat(name)
			if err == nil {
				return s.anyAccess(name, st.Mode&unix.S_IFMT == unix.S_IFDIR)
			} else if err != unix.ENOENT || name == "." {
				return err
			}
			name = path.Dir(name)
		}
	}) != unix.EACCES
}

func (s *Store) anyAccess(name string, isDir bool) error {
	err := s.access(name, unix.R_OK)
	if err == unix.EACCES {
		err = s.access(name, unix.W_OK)
	}
	if err == unix.EACCES && isDir {
		err = s.access(name, unix.X_OK)
	}
	return err
}

// MaySee reports whether the user could find name by listing directories.
func (s *Store) MaySee(u User, name string) bool {
	return u.Do(func() error {
		for name != "." {
			name = path.Dir(name)
			if err := s.access(name, unix.R_OK); err != nil && err != unix.ENOENT {
				return err
			}
		}
		return nil
	}) == nil
}

func (s *Store) access(name string, want uint32) error {
	fd, err := s.OpenAt(name, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Faccessat2(fd, "", want, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
}
