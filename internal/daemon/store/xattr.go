package store

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/stamp"
)

// isRecordAttr reports whether an extended attribute describes records.
func isRecordAttr(key string) bool {
	return strings.HasPrefix(key, "user.dsfs.") && key != dataset.LimitAttr
}

func copyXattrs(from, to int, wanted func(key string) bool) error {
	if size, err := unix.Listxattr(FDPath(from), nil); err == nil && size == 0 || err == unix.EOPNOTSUPP {
		return nil
	}
	const limit = 64 << 10 // Linux's, for the list and for a value
	buf := make([]byte, limit)
	n, err := unix.Listxattr(FDPath(from), buf)
	if err != nil {
		return err
	}
	for key := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if key == "" || !wanted(key) {
			continue
		}
		if key == stamp.AppliedAttr && hasXattr(to, key) {
			continue
		}
		n, err = unix.Getxattr(FDPath(from), key, buf)
		if err == nil {
			err = unix.Fsetxattr(to, key, buf[:n], 0)
		}
		if err != nil {
			return fmt.Errorf("keep its attribute %s: %w", key, err)
		}
	}
	return nil
}

func hasXattr(fd int, key string) bool {
	_, err := unix.Fgetxattr(fd, key, nil)
	return err == nil
}
