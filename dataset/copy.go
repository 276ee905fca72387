package dataset

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// copyContent makes to hold what from does: by a reflink, or else by copying
// all but the holes. It stops as soon as check fails.
func copyContent(to, from *os.File, check func() error) error {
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
		if pos, err = from.Seek(pos, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return to.Truncate(size)
		} else if err == nil {
			pos, err = copyExtent(to, from, pos)
		}
		err = errors.Join(err, check())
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
