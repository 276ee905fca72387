package txn

import (
	"bytes"
	"errors"
	"maps"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/store"
)

// Attrs are all that a file has besides its names and its content.
type Attrs struct {
	// Mode has no bits for the type of the file.
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	// Accessed and Modified are seconds and nanoseconds.
	Accessed [2]int64 `json:"atime"`
	Modified [2]int64 `json:"mtime"`
	// Xattrs are the extended attributes, with any ACL.
	Xattrs ctl.TextMap[[]byte] `json:"xattrs,omitempty"`
}

func attrsOf(st *unix.Stat_t) *Attrs {
	a := &Attrs{Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid}
	a.Accessed[0], a.Accessed[1] = st.Atim.Unix()
	a.Modified[0], a.Modified[1] = st.Mtim.Unix()
	return a
}

// ReadAttrs returns the attributes of a file. fd may be open with O_PATH.
func ReadAttrs(fd int) (*Attrs, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	return readAttrs(fd, &st)
}

func readAttrs(fd int, st *unix.Stat_t) (a *Attrs, err error) {
	a = attrsOf(st)
	name := store.FDPath(fd)
	a.Xattrs, err = readXattrs(name)
	if err == unix.EACCES && unix.Chmod(name, a.Mode|0o400) == nil { // its owner has made it unreadable
		a.Xattrs, err = readXattrs(name)
		_ = unix.Chmod(name, a.Mode) // it has just worked
	}
	if err == unix.EACCES { // what the daemon cannot read, it cannot change either
		err = nil
	}
	return a, err
}

func readXattrs(name string) (map[ctl.Text][]byte, error) {
	size, err := unix.Listxattr(name, nil)
	if size == 0 || err == unix.EOPNOTSUPP {
		return nil, nil //nolint:nilnil // it has none
	} else if err != nil {
		return nil, err
	}
	const limit = 64 << 10 // Linux's, for the list and for a value
	buffer := make([]byte, limit)
	size, err = unix.Listxattr(name, buffer)
	if err != nil {
		return nil, err
	}
	all := map[ctl.Text][]byte{}
	for key := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Getxattr(name, key, buffer)
		if err == nil {
			all[ctl.Text(key)] = bytes.Clone(buffer[:n])
		} else if err != unix.ENODATA {
			return nil, err
		}
	}
	return all, nil
}

// ApplyTo gives a file the attributes, changing only those that differ. fd may be
// open with O_PATH.
func (a *Attrs) ApplyTo(fd int) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	// A change of owner clears the set-id bits and the capabilities, so it comes first.
	if st.Uid != a.UID || st.Gid != a.GID {
		if err := unix.Fchownat(fd, "", int(a.UID), int(a.GID), unix.AT_EMPTY_PATH); !allowed(err) {
			return err
		}
	}
	if !isSymlink(&st) {
		if err := errors.Join(a.applyXattrs(fd, &st), a.applyMode(fd)); err != nil {
			return err
		}
	}
	return a.applyTimes(fd)
}

// allowed reports whether a change of attributes has worked, or could not be expected
// to. A daemon that is not root may write files whose attributes it may not set, and
// then the content is what matters.
func allowed(err error) bool {
	return err == nil || (err == unix.EPERM || err == unix.EACCES) && unix.Geteuid() != 0
}

func (a *Attrs) applyXattrs(fd int, st *unix.Stat_t) error {
	now, err := readAttrs(fd, st)
	if err != nil || maps.EqualFunc(now.Xattrs, a.Xattrs, bytes.Equal) {
		return err
	}
	name := store.FDPath(fd)
	if now.Mode&0o200 == 0 {
		_ = unix.Chmod(name, now.Mode|0o200) // only a daemon that is not root needs this
	}
	for key := range now.Xattrs {
		if _, wanted := a.Xattrs[key]; !wanted {
			if err := unix.Removexattr(name, string(key)); !allowed(err) && err != unix.ENODATA {
				return err
			}
		}
	}
	for key, value := range a.Xattrs {
		if have, ok := now.Xattrs[key]; !ok || !bytes.Equal(have, value) {
			if err := unix.Setxattr(name, string(key), value, 0); !allowed(err) {
				return err
			}
		}
	}
	return nil
}

func (a *Attrs) applyMode(fd int) error {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&0o7777 == a.Mode {
		return err
	}
	if err := unix.Chmod(store.FDPath(fd), a.Mode); !allowed(err) {
		return err
	}
	return nil
}

func (a *Attrs) applyTimes(fd int) error {
	times := make([]unix.Timespec, 2)
	for i, t := range [][2]int64{a.Accessed, a.Modified} {
		times[i], _ = unix.TimeToTimespec(time.Unix(t[0], t[1])) // it came from a Timespec
	}
	if err := unix.UtimesNano(store.FDPath(fd), times); !allowed(err) {
		return err
	}
	return nil
}

// Attrs lets the caller change the mode, owner, times and extended attributes of a
// file of any kind. fd may be open with O_PATH. name is empty if the file has been removed.
func (t *Txn) Attrs(name string, fd int) error {
	return t.onFile(name, fd, func(r Record, st *unix.Stat_t, f *fileState) (err error) {
		if isDir(st) {
			t.lastReach = reachMemo{}
		}
		// A daemon that is not root can undo a change in a directory only if that has
		// the mode again that it had then.
		if (f.own || f.attributed) && (!isDir(st) || unix.Geteuid() == 0) {
			return nil
		}
		r.Op, r.Dir, r.Inode = Attributed, isDir(st), st.Ino
		r.Attrs, err = readAttrs(fd, st)
		if err == nil {
			err = t.record(r)
		}
		f.attributed = f.attributed || err == nil
		return err
	})
}
