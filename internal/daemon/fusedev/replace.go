package fusedev

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// A mount whose daemon has died refuses every call, and so protects the
// directory under it. These functions let root's next daemon open that directory
// and take the mount's place, and never let another process see what is covered.

// moveMountBeneath is MOVE_MOUNT_BENEATH, of Linux 6.5.
const moveMountBeneath = 0x200

// Dead reports whether the mount at a path has lost its daemon. No cache answers statfs.
func Dead(path string) bool {
	err := unix.Statfs(path, new(unix.Statfs_t))
	return err == unix.ENOTCONN || err == unix.ECONNABORTED
}

// OpenCovered returns an O_PATH descriptor of the directory that dead mounts
// cover. It removes them only from a mount namespace that nothing else uses.
func OpenCovered(mountpoint string) (fd int, err error) {
	onDisposableThread(func() {
		err = unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		for err == nil && Dead(mountpoint) {
			err = unix.Unmount(mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if err == nil {
			// The copy, with any mounts inside it, outlives the namespace.
			fd, err = unix.OpenTree(unix.AT_FDCWD, mountpoint, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		}
	})
	return fd, err
}

// onDisposableThread runs f on a thread that ends with it.
func onDisposableThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespace.
		onDisposableThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}

// RemoveCovered removes the dead mount that lies under the top one at a mount
// point. Only the top mount can be unmounted, so the two change places first.
// Before Linux 6.5 they cannot, and the dead mount stays, out of sight.
func RemoveCovered(mountpoint string) error {
	const how = unix.MNT_DETACH | unix.UMOUNT_NOFOLLOW
	// A kernel that knows the flag goes on to find the descriptors bad.
	if unix.MoveMount(-1, "", -1, "", moveMountBeneath|unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH) != unix.EBADF {
		return nil
	}
	live, err := unix.OpenTree(unix.AT_FDCWD, mountpoint, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(live)
	if err := unix.Unmount(mountpoint, how); err != nil {
		return err
	}
	if err := unix.MoveMount(live, "", unix.AT_FDCWD, mountpoint, unix.MOVE_MOUNT_F_EMPTY_PATH|moveMountBeneath); err == nil {
		return unix.Unmount(mountpoint, how)
	} else if onTop := unix.MoveMount(live, "", unix.AT_FDCWD, mountpoint, unix.MOVE_MOUNT_F_EMPTY_PATH); onTop != nil {
		return errors.Join(err, onTop)
	}
	return nil
}
