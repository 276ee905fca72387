package store

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// XFS and ext4 can count a directory tree's files towards the quota of a project.

// fsxattr is the kernel's struct of that name.
type fsxattr struct {
	flags   uint32
	_       [2]uint32
	project uint32
	_       [3]uint32
}

const (
	getFsxattr, setFsxattr = 0x801c581f, 0x401c5820 // FS_IOC_FSGETXATTR and FS_IOC_FSSETXATTR
	inheritProject         = 0x200                  // FS_XFLAG_PROJINHERIT
)

func (x *fsxattr) ioctl(fd int, request uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(x)))
	return errno == 0
}

// LeaveProject stops a directory from keeping out the files of other projects, and
// reports whether it did.
func LeaveProject(dir int) bool {
	var x fsxattr
	if !x.ioctl(dir, getFsxattr) || x.flags&inheritProject == 0 {
		return false
	}
	x.flags &^= inheritProject
	return x.ioctl(dir, setFsxattr)
}

// CopyProject puts one open directory in the project of another, if that passes its project on.
func CopyProject(from, to int) {
	var x fsxattr
	if x.ioctl(from, getFsxattr) && x.flags&inheritProject != 0 {
		x.ioctl(to, setFsxattr)
	}
}

// JoinStateProject moves an open file to the project of the private state, if it is in
// another and the daemon may move it.
func JoinStateProject(s *Store, fd int) {
	var file, state fsxattr
	if file.ioctl(fd, getFsxattr) && state.ioctl(s.state.anyFile(), getFsxattr) && file.project != state.project {
		file.project = state.project
		file.ioctl(fd, setFsxattr)
	}
}
