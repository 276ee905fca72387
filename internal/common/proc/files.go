package proc

import (
	"cmp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A File is an open of a regular file, as far as /proc tells one from another.
type File struct {
	Inode uint64
	// Access is O_RDONLY, O_WRONLY or O_RDWR.
	Access int
}

// An Open is one open of a regular file, however many descriptors share it.
type Open struct {
	// FD is the lowest of those descriptors.
	FD int
	File

	flags, position uint64
}

// Opens lists the regular files on a device that a thread has open, among its
// first limit descriptors, or among all if limit is 0. It skips the inodes that
// are not wanted, since telling the opens of one apart is costly.
func Opens(tid int, dev uint64, limit int, wanted func(inode uint64) bool) []Open {
	var opens []Open
	byInode := map[uint64][]Open{}
	for _, fd := range numbered(path(tid, "fd"), limit) {
		name := strconv.Itoa(fd)
		st, ok := statOn(dev, path(tid, "fd/"+name))
		if !ok || st.Mode&unix.S_IFMT != unix.S_IFREG || !wanted(st.Ino) {
			continue
		}
		var buf [512]byte
		info, err := read(tid, "fdinfo/"+name, buf[:0])
		flags := number(value(info, "flags"), 8) &^ unix.O_CLOEXEC
		if err != nil || flags&unix.O_PATH != 0 {
			continue
		}
		o := Open{FD: fd, File: File{st.Ino, int(flags & unix.O_ACCMODE)}, flags: flags, position: number(value(info, "pos"), 10)}
		if at, known := slices.BinarySearchFunc(byInode[o.Inode], o, func(a, b Open) int { return compareOpens(tid, a, tid, b) }); !known {
			opens, byInode[o.Inode] = append(opens, o), slices.Insert(byInode[o.Inode], at, o)
		}
	}
	return opens
}

// SameOpen reports whether two threads' descriptors share one open. It errs
// towards yes where kcmp(2) is not allowed.
func SameOpen(aTID int, a Open, bTID int, b Open) bool { return compareOpens(aTID, a, bTID, b) == 0 }

func compareOpens(aTID int, a Open, bTID int, b Open) int {
	const kcmpFile = 0
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(aTID), uintptr(bTID), kcmpFile, uintptr(a.FD), uintptr(b.FD), 0)
	if errno != 0 {
		return cmp.Or(cmp.Compare(a.flags, b.flags), cmp.Compare(a.position, b.position))
	}
	return [...]int{0, -1, 1, 1}[order] // equal, less, greater, or in no order
}

// OpenOnDeadMount reports whether any process has an inode open on a FUSE mount
// whose daemon has gone. It asks nothing of the filesystem on the device own.
func OpenOnDeadMount(inode, own uint64) bool {
	return slices.ContainsFunc(All(), func(pid int) bool {
		return slices.ContainsFunc(numbered(path(pid, "fd"), 0), func(fd int) bool {
			link := path(pid, "fd/"+strconv.Itoa(fd))
			st, isOwn := statOn(own, link)
			return !isOwn && st.Ino == inode && unix.Statfs(link, new(unix.Statfs_t)) == unix.ENOTCONN
		})
	})
}

// statOn describes what a link in /proc leads to, and whether that is on dev. It
// takes the kernel's cached word for it, so no filesystem is asked.
func statOn(dev uint64, link string) (unix.Statx_t, bool) {
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_INO, &st)
	return st, err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) == dev
}

// Uses reports whether a process has anything on a device open, mapped or as
// its working directory.
func Uses(pid int, dev uint64) bool {
	links := []string{"cwd", "root"}
	for _, fd := range numbered(path(pid, "fd"), 0) {
		links = append(links, "fd/"+strconv.Itoa(fd))
	}
	return slices.ContainsFunc(links, func(link string) bool {
		_, on := statOn(dev, path(pid, link))
		return on
	}) || len(Mapped(pid, dev)) > 0
}

// CountDescriptors returns how many descriptors a process has open.
func CountDescriptors(pid int) int { return len(numbered(path(pid, "fd"), 0)) }
