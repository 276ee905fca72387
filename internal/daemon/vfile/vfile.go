// Package vfile is the contract between the filesystem and the packages that
// supply the files under .ctl/, so that those need know nothing of FUSE.
//
// An error that wraps a syscall.Errno reaches the caller as that errno; any
// other is logged and becomes EIO.
package vfile

import (
	"hash/fnv"
	"io/fs"
	"strings"
	"time"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// A Caller is the thread that made a system call, as the kernel names it.
type Caller struct {
	UID, GID uint32
	// TID is 0 for a caller outside the daemon's pid namespace.
	TID int
}

// May reports whether the caller may see or steer what belongs to uid.
func (c Caller) May(uid uint32) bool { return c.UID == 0 || c.UID == uid }

// User returns the caller with its supplementary groups, if they matter.
func (c Caller) User() store.User {
	u := store.User{UID: c.UID, GID: c.GID}
	if u.Differs() {
		status, _ := proc.ReadStatus(c.TID) // groups that cannot be read grant nothing
		u.Groups = status.Groups
	}
	return u
}

// A Call is a system call in progress. It is valid until its handler returns.
type Call interface {
	Caller() Caller
	// Wait blocks until done is closed or yields a value. It returns EINTR
	// if the caller gets a signal that should end the wait, and ENOTCONN if
	// the daemon is stopping. A handler must block in no other way, or its
	// caller could not be killed.
	Wait(done <-chan struct{}) error
}

// Info describes a file. The kernel checks callers against Mode, UID and GID.
type Info struct {
	Name     string
	Mode     fs.FileMode
	UID, GID uint32
	Size     int64
	// Measure, if set, gives the size in place of Size. It is for a size that is slow
	// to find, and so is not called for a lookup, nor for a file open only to write.
	Measure func() (int64, error)
	// ModTime is the present if zero.
	ModTime time.Time
	// Target is where a symbolic link points.
	Target string
	// Inode, if set, tells this file from others that have had its path. It is
	// the backing file's number. An open of one goes on describing that file
	// only if it is a Stater.
	Inode uint64
	// Descriptors is how many of the daemon's an open may keep, besides the one that Inode
	// implies. They count towards the user's share.
	Descriptors int
	// Static lets the kernel remember the file, and share it among opens: it
	// is always there, the same for all, and no write to it blocks.
	Static bool
	// Cached lets the kernel read ahead and keep the content while the file is open.
	// The file must be read-only, and Size must be true.
	Cached bool
}

// Inode returns the inode number of the file at a path below .ctl/.
func Inode(path []string) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(strings.Join(path, "/"))) // it cannot fail
	// Few filesystems number so high, and fewer programs mind 63 bits than 64.
	return hash.Sum64()>>2 | 1<<62
}

// Number returns the inode number that the mount shows for the file at a path.
func (i Info) Number(path []string) uint64 { return Inode(path) ^ i.Inode&(1<<62-1) }

// A Tree is a directory and everything beneath it. A path is the names below
// the directory; the empty path is the directory itself.
type Tree interface {
	Stat(c Caller, path []string) (Info, error)
	// List need fill in only each entry's Name and Mode.
	List(c Caller, path []string) ([]Info, error)
	// Open takes the flags of open(2).
	Open(call Call, path []string, flags int) (File, error)
}

// A File is one open of a file. Its methods may run concurrently. Every open
// has its own kernel inode, so a blocked Write stalls no other open.
type File interface {
	// Read returns 0 at the end of the file. A Stream ignores off.
	Read(call Call, p []byte, off int64) (int, error)
	// Write takes all of p or fails. It must not keep p.
	Write(call Call, p []byte) error
	// Close runs when the last descriptor closes. It must not block.
	Close()
}

// A Stream is a File with no position, so that one thread can write to a
// descriptor while another is blocked reading it.
type Stream interface {
	File
	Stream()
}

// A Stater is a File that can describe itself, even once its path leads to
// another.
type Stater interface {
	File
	Stat() (Info, error)
}

// An Editor is a File that is written at offsets, as a file on a disk is. WriteAt
// takes the place of Write.
type Editor interface {
	File
	WriteAt(call Call, p []byte, off int64) error
	// Truncate serves ftruncate(2).
	Truncate(call Call, size int64) error
	// Flush runs at each close(2) of any copy of the descriptor, which returns
	// its error. A process that exits closes its descriptors too.
	Flush(call Call) error
}
