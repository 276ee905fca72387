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
	}
	fd, err := f.Store.OpenAt(dataset.StateDir+"/format", unix.O_RDONLY, 0)
	if err != nil {
		return known(err.Error())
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
