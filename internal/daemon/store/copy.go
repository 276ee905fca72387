package store

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// CopyContent makes to hold what from does: by a reflink, or else by copying
// all but the holes. It stops as soon as check fails. A copy that does not fit is emptied,
// so that the free room shows whether another try could succeed.
func CopyContent(to, from *os.File, check func() error) error {
	if err := check(); err != nil {
		return err
	}
	if err := to.Truncate(0); err != nil {
		return err
	}
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return nil
	}
	size, err := from.Seek(0, io.SeekEnd)
	for pos := int64(0); err == nil && pos < size; {
		pos, err = from.Seek(pos, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to.Truncate(size)
		} else if err == nil {
			pos, err = copyExtent(to, from, pos)
		}
		err = errors.Join(err, check())
	}
	if Full(err) {
		_ = to.Truncate(0)
	}
	return err
}

// copyExtent copies from pos towards the next hole, and returns how far it got.
// It stops short enough that a job can be interrupted.
func copyExtent(to, from *os.File, pos int64) (int64, error) {
	hole, err := from.Seek(pos, unix.SEEK_HOLE)
	if err != nil {
		return pos, err
	}
	for _, file := range []*os.File{to, from} {
		if _, err := file.Seek(pos, io.SeekStart); err != nil {
			return pos, err
		}
	}
	n, err := io.CopyN(to, from, min(hole-pos, 64<<20))
	return pos + n, err
}

// CopyMetadata gives one open file the owner, mode and extended attributes of
// another, except the privileges that a write by the user would remove. from may
// be open with O_PATH. Do not call it inside User.Do.
func CopyMetadata(u User, to, from int) error { return inherit(u, to, from, true) }

// inherit gives new content what it keeps of the file that old has open.
func inherit(u User, to, old int, everything bool) error {
	var st unix.Stat_t
	if err := unix.Fstat(old, &st); err != nil {
		return err
	}
	if err := unix.Fchown(to, int(st.Uid), int(st.Gid)); err != nil {
		if everything {
			return fmt.Errorf("keep its owner: %w", err)
		}
		if unix.Fchown(to, -1, int(st.Gid)) != nil {
			st.Mode &^= unix.S_IRWXG // those rights were another group's
		}
	}
	// New content loses its privileges, as it would by being written. An ACL
	// from the directory's default must not linger either.
	const acl = "system.posix_acl_access"
	_ = unix.Fremovexattr(to, acl)
	kept := func(key string) bool {
		return everything && key != "security.capability" || key == acl || isRecordAttr(key)
	}
	if err := copyXattrs(old, to, kept); err != nil {
		return err
	}
	if u.UID != 0 || !everything {
		st.Mode &^= unix.S_ISUID | unix.S_ISGID
	}
	return unix.Fchmod(to, st.Mode&0o7777)
}
