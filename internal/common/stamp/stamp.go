// Package stamp tells whether a file has changed. Restarts, maps and undo all
// compare its stamps.
//
// A stamp is a file's size, its modification time and a token. Every write moves
// the time, with passthrough too. The token is for the writes that hide that, by
// setting the time back or by renaming another file into place:
//
//   - A small file's token is a digest of its content.
//   - A large file's is a random number, which is stored with the backing file when
//     its stamp is first asked for, and removed when a program sets its time.
//   - Where that cannot be stored, as on NFS before 4.2, it is a digest again: of all
//     the content up to 64 MiB, and of 1,024 evenly spread blocks above that.
//
// So a stamp is the same on every host and after a remount. Renaming, linking, chmod,
// chown and an open that writes nothing leave it alone. A rollback brings it back,
// if it puts back the content, the modification time and the extended attributes.
//
// The daemon calls Backing and TimeWasSet. Commands call At and Of.
package stamp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Attr is the extended attribute through which the mount gives a file's stamp.
// It is not listed, and cannot be set.
const Attr = "user.dsfs.stamp"

// ErrNotRegular is the error for a directory, or anything else that is not a file.
var ErrNotRegular = errors.New("it is not a regular file")

// A Stamp tells one content of a file from another. Compare stamps with ==.
// The zero Stamp is that of no file.
type Stamp struct {
	Size int64
	// Modified is in nanoseconds since 1970.
	Modified int64
	Token    uint64
}

// Content returns the stamp without what says nothing of the content. So two small
// files with the same bytes have the same Content, whenever they were written.
func (s Stamp) Content() Stamp {
	if s.Size <= blockSize {
		s.Modified = 0
	}
	return s
}

const layout = "%d-%d-%016x"

// String returns the stamp's stored form, which does not change between releases.
func (s Stamp) String() string { return fmt.Sprintf(layout, s.Size, s.Modified, s.Token) }

// MarshalText returns what String does.
func (s Stamp) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText undoes MarshalText.
func (s *Stamp) UnmarshalText(text []byte) error {
	if _, err := fmt.Sscanf(string(text), layout, &s.Size, &s.Modified, &s.Token); err != nil {
		return fmt.Errorf("%q is not a change stamp", text)
	}
	return nil
}

// At returns the stamp of the regular file at path. It takes no hold, and waits
// for none. Off the mount, and for a file that the caller may not read, the token is
// the change time, which a rename or a chmod moves too.
func At(path string) (Stamp, error) {
	return ask(
		func(value []byte) (int, error) { return unix.Getxattr(path, Attr, value) },
		func(st *unix.Stat_t) error { return unix.Stat(path, st) },
	)
}

// Of is At for an open file, which need not have a name.
func Of(fd int) (Stamp, error) {
	return ask(
		func(value []byte) (int, error) { return unix.Fgetxattr(fd, Attr, value) },
		func(st *unix.Stat_t) error { return unix.Fstat(fd, st) },
	)
}

func ask(getAttr func([]byte) (int, error), stat func(*unix.Stat_t) error) (s Stamp, err error) {
	var value [64]byte
	n, err := getAttr(value[:])
	if err == nil {
		err = s.UnmarshalText(value[:n])
		return s, err
	}
	if err != unix.ENODATA && err != unix.EOPNOTSUPP && err != unix.EACCES {
		return s, err
	}
	var st unix.Stat_t
	if err := stat(&st); err != nil {
		return s, err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return s, ErrNotRegular
	}
	return Stamp{Size: st.Size, Modified: st.Mtim.Nano(), Token: uint64(st.Ctim.Nano())}, nil
}
