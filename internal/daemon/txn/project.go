package txn

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Under project quotas, a directory that passes its project on to new files takes no
// file from another project. A rename or link then fails with EXDEV.
const (
	getFSXAttr, setFSXAttr = 0x801c581f, 0x401c5820 // FS_IOC_FSGETXATTR and FS_IOC_FSSETXATTR
	inheritProject         = 0x200                  // FS_XFLAG_PROJINHERIT
)

// fsxattr is the kernel's struct of that name.
type fsxattr struct {
	flags uint32
	// rest has the project's number, among others.
	rest [6]uint32
}

func (x *fsxattr) ioctl(fd int, request uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(x)))
	return errno == 0
}

// acrossProjects runs a step that renames or links a file into the journal. If need be,
// the transaction's directory stops passing on its project, and so takes any file.
func (t *shared) acrossProjects(step func() error) error {
	err := step()
	var x fsxattr
	if err != unix.EXDEV || !x.ioctl(t.dir, getFSXAttr) || x.flags&inheritProject == 0 {
		return err
	}
	x.flags &^= inheritProject
	if !x.ioctl(t.dir, setFSXAttr) {
		return err
	}
	return step()
}

// copyProject puts the copy of a directory in the original's project, if there are any.
// The top directory of a project cannot be renamed back into a parent that is in another.
func copyProject(from, to place) {
	var x fsxattr
	onDirectory := func(at place, request uintptr) bool {
		fd, err := at.open(unix.O_RDONLY | unix.O_DIRECTORY)
		if err != nil {
			return false
		}
		defer unix.Close(fd)
		return x.ioctl(fd, request)
	}
	if onDirectory(from, getFSXAttr) && x.flags&inheritProject != 0 {
		onDirectory(to, setFSXAttr) // without it, its files are copied back and not renamed
	}
}
