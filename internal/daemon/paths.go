package daemon

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/ctl"
	"dsfs/internal/fusedev"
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
	path, err = os.Readlink(dataset.FDPath(fd))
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

// stale reports whether a mount's daemon has gone. No cache answers statfs.
func stale(path string) bool {
	err := unix.Statfs(path, new(unix.Statfs_t))
	return err == unix.ENOTCONN || err == unix.ECONNABORTED
}

// resolve makes the paths absolute, clears a stale mount away, and refuses a
// pair on which the daemon would call into itself or another.
func (c *Config) resolve() error {
	mountpoint, dev, err := locate(c.Mountpoint)
	if err != nil {
		return fmt.Errorf("mount point: %w; it must be a directory that exists", err)
	}
	mounts, err := mountpoints(dev)
	if err != nil {
		return err
	}
	if slices.Contains(mounts, mountpoint) {
		if !stale(mountpoint) {
			return fmt.Errorf("a dsfs is already mounted at %s; use it, or run 'dsfs unmount' first", ctl.Quote(mountpoint))
		}
		if err := fusedev.Unmount(mountpoint, true); err != nil {
			return fmt.Errorf("clear the mount whose daemon has gone: %w", err)
		}
	}
	if c.Backing == c.Mountpoint {
		c.Backing = mountpoint
	}
	backing, dev, err := locate(c.Backing)
	if err != nil {
		return fmt.Errorf("backing directory: %w; it must be a directory that exists", err)
	}
	if mounts, err = mountpoints(dev); err != nil {
		return err
	}
	if len(mounts) > 0 {
		return fmt.Errorf("%s is already under the dsfs at %s; name a directory outside it", ctl.Quote(backing), ctl.Quote(mounts[0]))
	}
	for _, pair := range [][2]string{{backing, mountpoint}, {mountpoint, backing}} {
		if rest, inside := ctl.Beneath(pair[0], pair[1]); inside && rest != "." {
			return fmt.Errorf("%s is inside %s; keep them apart, or give one path to mount a directory over itself", ctl.Quote(pair[1]), ctl.Quote(pair[0]))
		}
	}
	c.Backing, c.Mountpoint = backing, mountpoint
	return nil
}
