package fs

import (
	"golang.org/x/sys/unix"

	"dsfs/internal/common/stamp"
)

// isStampAttr reports whether an extended attribute belongs to the change stamp.
// Programs cannot change those, or a copy could carry another file's stamp.
func isStampAttr(key string) bool { return key == stamp.Attr || key == stamp.TokenAttr }

// isUnlisted reports whether listxattr(2) leaves out an extended attribute.
func isUnlisted(key string) bool { return isOwnAttr(key) || key == stamp.AppliedAttr }

// getStampAttr answers getxattr(2) for such an attribute. The kernel has checked
// that the caller may read the file.
func (f *fileSystem) getStampAttr(id uint64, key string, value []byte) (size int, err error) {
	if key != stamp.Attr {
		return 0, unix.ENODATA
	}
	f.kernel.Yield() // it may read the file
	var s stamp.Stamp
	err = f.withNode(id, func(_ *node, fd int) (err error) {
		s, err = stamp.Backing(fd)
		return err
	})
	if err == stamp.ErrNotRegular {
		return 0, unix.ENODATA
	} else if err != nil {
		return 0, err
	}
	return copyValue(value, []byte(s.String()))
}
