package fs

import (
	"encoding/hex"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// onNetwork reports whether a file is on a network filesystem.
func onNetwork(fd int) bool {
	var st unix.Statfs_t
	return unix.Fstatfs(fd, &st) == nil && isNetwork(&st)
}

func isNetwork(st *unix.Statfs_t) bool {
	return remoteTypes[uint32(st.Type)] && uint32(st.Type) != unix.FUSE_SUPER_MAGIC
}

// isNFSLeftover reports whether a name is one that an NFS client gives a file which
// is removed while open. The client removes it some time after the last close.
func (f *fileSystem) isNFSLeftover(name string) bool {
	const idLength = 12 // the file's number and a counter
	digits, found := strings.CutPrefix(name, ".nfs")
	if !found || !f.network {
		return false
	}
	id, err := hex.DecodeString(digits)
	return err == nil && len(id) == idLength
}

// unlinkAt is unlinkat(2). A directory that holds only NFS leftovers looks empty,
// and their closes may be yet to reach the daemon, so it waits a while for them to go.
func (f *fileSystem) unlinkAt(dir int, base string, flags int) error {
	err := unix.Unlinkat(dir, base, flags)
	for start, pause := time.Now(), time.Millisecond; err == unix.ENOTEMPTY && f.network && f.clearLeftovers(dir, base); pause *= 2 {
		if time.Since(start) > closePatience {
			return unix.EBUSY
		}
		f.kernel.Yield()
		time.Sleep(min(pause, closePatience/10))
		err = unix.Unlinkat(dir, base, flags)
	}
	return err
}

// clearLeftovers reports whether a directory holds nothing but NFS leftovers. If
// so, it removes those that a crashed client has left, which no one else can see.
func (f *fileSystem) clearLeftovers(parent int, base string) bool {
	fd, err := unix.Openat(parent, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), store.FDPath(fd))
	defer dir.Close()
	var leftovers []string
	for {
		names, _ := dir.Readdirnames(1) // after an error, rmdir has the last word
		if len(names) == 0 {
			break
		}
		if !f.isNFSLeftover(names[0]) {
			return false
		}
		leftovers = append(leftovers, names[0])
	}
	for _, name := range leftovers {
		_ = unix.Unlinkat(fd, name, 0) // the client refuses while the file is open here
	}
	return true
}
