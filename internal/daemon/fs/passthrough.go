package fs

import (
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

// passthroughProbe returns a function that says why reads and writes must go
// through the daemon, or nothing if they need not. That can be found out only
// once the kernel's INIT is done. The file for it is opened now, because
// .ctl/status asks too, and must not need the storage.
func (f *fileSystem) passthroughProbe() func() string {
	known := func(reason string) func() string { return func() string { return reason } }
	switch {
	case !f.hosts.alone():
		return known("its writes could not be fenced")
	case f.NoPassthrough:
		return known("--passthrough off")
	case f.network:
		return known("a network filesystem cannot show who has a file open")
	}
	fd, err := f.Store.OpenAt(dataset.StateDir+"/format", unix.O_RDONLY, 0)
	if err != nil {
		return known(err.Error())
	}
	if !guardsWork(fd) {
		_ = unix.Close(fd)
		return known("it needs leases and flock on the backing filesystem")
	}
	return sync.OnceValue(func() string {
		defer func() { go unix.Close(fd) }()
		id, err := f.kernel.OpenBacking(fd)
		switch err {
		case nil:
			f.kernel.CloseBacking(id)
			return ""
		case unix.ELOOP:
			return "the backing directory is on a stacked filesystem, such as overlayfs"
		case unix.EPERM:
			return "it needs CAP_SYS_ADMIN, and Linux 6.9 or later"
		}
		return "it needs Linux 6.9 or later, with CONFIG_FUSE_PASSTHROUGH"
	})
}

// guardsWork tries, on a file that is open only for reading, the two calls that
// passthrough depends on: a lease shows mappings, and a flock shows survivors.
func guardsWork(fd int) bool {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		return false
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	_ = unix.Flock(fd, unix.LOCK_UN)
	return err == nil || err == unix.EWOULDBLOCK
}

// mayPassThrough reports whether the kernel may read and write an open backing
// file itself. A network filesystem can be mounted inside the backing directory.
func (f *fileSystem) mayPassThrough(fd int, st *unix.Stat_t) bool {
	return f.noPassthrough() == "" && (st.Dev == f.nodes.root.file.dev || !onNetwork(fd))
}
