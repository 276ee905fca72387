package store

import (
	"golang.org/x/sys/unix"
)

// ApplyUmask returns the mode for something that is created in the directory that dir
// has open. It clears the bits of mask, unless the directory has a default ACL,
// which takes the umask's place.
func ApplyUmask(dir int, mode, mask uint32) uint32 {
	if mode&mask == 0 {
		return mode
	}
	// By path, since fgetxattr refuses a descriptor that was opened with O_PATH.
	if _, err := unix.Getxattr(FDPath(dir), "system.posix_acl_default", nil); err == nil {
		return mode
	}
	return mode &^ mask
}
