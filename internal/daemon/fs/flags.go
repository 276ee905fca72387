package fs

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// This file has the flags of chattr(1). The kernel passes them on but does not learn
// them, so it is the backing filesystem that enforces them.

// FS_IOC_FSGETXATTR and FS_IOC_FSSETXATTR of <linux/fs.h>. Processors differ in the bits
// that give a request's direction, so those are taken from the two older requests.
const (
	fsxattrSize   = 28
	directionBits = 0xe0000000

	ioctlGetFsxattr = unix.FS_IOC_GETFLAGS&directionBits | fsxattrSize<<16 | 'X'<<8 | 31
	ioctlSetFsxattr = unix.FS_IOC_SETFLAGS&directionBits | fsxattrSize<<16 | 'X'<<8 | 32
)

// Ioctl gets and sets the flags of a file or directory, as the caller. It passes on no
// other request, since that could change a file behind its holds.
func (f *fileSystem) Ioctl(interrupted <-chan struct{}, in *fuse.IoctlIn, input []byte, _ *fuse.IoctlOut, output []byte) fuse.Status {
	switch in.Cmd {
	case unix.FS_IOC_GETFLAGS, unix.FS_IOC_SETFLAGS, ioctlGetFsxattr, ioctlSetFsxattr:
	default:
		return fuse.Status(unix.ENOTTY)
	}
	if isControl(in.NodeId) {
		return fuse.Status(unix.ENOTTY)
	}
	sets := in.Cmd == unix.FS_IOC_SETFLAGS || in.Cmd == ioctlSetFsxattr
	if sets && f.jobOf(f.call(interrupted, &in.InHeader)) != nil {
		return fuse.Status(unix.EOPNOTSUPP) // no journal has the flags, and some would prevent a rollback
	}
	var argument [fsxattrSize]byte
	copy(argument[:], input)
	err := f.withNode(in.NodeId, func(_ *node, path int) error {
		fd, err := unix.Open(store.FDPath(path), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return callerOf(&in.InHeader).User().Do(func() error {
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(in.Cmd), uintptr(unsafe.Pointer(&argument))); errno != 0 {
				return errno
			}
			return nil
		})
	})
	copy(output, argument[:])
	return f.status(err)
}

// openAppendOnly follows an open that failed with EPERM. A file that is append-only must
// be opened with O_APPEND, which backingFlags leaves out.
func (f *fileSystem) openAppendOnly(n *node, name string, flags int, st *unix.Stat_t) (int, error) {
	if flags&(unix.O_APPEND|unix.O_TRUNC) != unix.O_APPEND {
		return -1, unix.EPERM
	}
	return f.openAs(n, name, backingFlags(flags)|unix.O_APPEND, st)
}

// isAppendOnly reports whether fd, which serves an open with these flags, came from
// openAppendOnly. Each write to such a file must go through the daemon, since the kernel
// would let a program clear O_APPEND, or map the file.
func isAppendOnly(fd, flags int) bool {
	if flags&unix.O_APPEND == 0 {
		return false
	}
	backing, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && backing&unix.O_APPEND != 0
}
