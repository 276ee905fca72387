package daemon

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/store"
)

// locate returns a directory's absolute path, free of symbolic links, and its
// device. It works even on the root of a mount that has no daemon.
func locate(dir string) (path string, dev uint64, err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", 0, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st); err != nil {
		return "", 0, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	path, err = os.Readlink(store.FDPath(fd))
	return path, unix.Mkdev(st.Dev_major, st.Dev_minor), err
}

// mountpoints returns where the dsfs with a device number is mounted, if it is one.
func mountpoints(dev uint64) ([]string, error) {
	mounts, err := ctl.Mounts()
	var found []string
	for _, m := range mounts {
		if unix.Mkdev(uint32(m.Major), uint32(m.Minor)) == dev {
			found = append(found, m.Mountpoint)
		}
	}
	return found, err
}

// resolve makes the paths absolute, and refuses a pair on which the daemon would
// call into itself or another.
func (c *Config) resolve() (*mountpoint, error) {
	path, _, err := locate(c.Mountpoint)
	if err != nil {
		return nil, fmt.Errorf("mount point: %w; it must be a directory that exists", err)
	}
	devices, err := dsfsAt(path)
	if err != nil {
		return nil, err
	}
	point := &mountpoint{path: path, crashed: len(devices) > 0, devices: devices}
	if point.crashed && !fusedev.Dead(path) {
		return nil, fmt.Errorf("a dsfs is already mounted at %s; use it, or run 'dsfs unmount' first", ctl.Quote(path))
	}
	backing, dev, err := locate(c.Backing)
	if err != nil {
		return nil, fmt.Errorf("backing directory: %w; it must be a directory that exists", err)
	}
	c.Backing, c.Mountpoint = backing, path
	if backing == path && point.crashed {
		return point, nil
	}
	if mounts, err := mountpoints(dev); err != nil {
		return nil, err
	} else if len(mounts) > 0 {
		return nil, fmt.Errorf("%s is already under the dsfs at %s; name a directory outside it", ctl.Quote(backing), ctl.Quote(mounts[0]))
	}
	for _, pair := range [][2]string{{backing, path}, {path, backing}} {
		if rest, inside := ctl.Beneath(pair[0], pair[1]); inside && rest != "." {
			return nil, fmt.Errorf("%s is inside %s; keep them apart, or give one path to mount a directory over itself", ctl.Quote(pair[1]), ctl.Quote(pair[0]))
		}
	}
	if stack, _ := stackAt(backing); len(stack) > 0 && stack[len(stack)-1].FSType == "autofs" {
		return nil, fmt.Errorf("an automount point hides the files of %s; give the backing directory a path of its own, or mount without x-systemd.automount", ctl.Quote(backing))
	}
	return point, nil
}
