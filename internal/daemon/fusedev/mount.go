package fusedev

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

const (
	device = "/dev/fuse"
	helper = "fusermount3"
)

// Options say what to mount, and where.
type Options struct {
	// Source and Subtype are shown in the mount table.
	Source, Subtype string
	Mountpoint      string
	AllowOther      bool
	// Flags are those of mount(8) that ParseFlags knows.
	Flags []string
	// Memory, if set, gets what a successor needs in order to Resume.
	Memory *handover.Memory
}

// Mount mounts a filesystem, whose calls block until the Conn is served.
func Mount(o Options) (*Conn, error) {
	general, err := ParseFlags(o.Flags)
	if err != nil {
		return nil, err
	}
	if unix.Access("/sys/fs/selinux/enforce", unix.F_OK) != nil {
		general.labels = nil // as in mount(8), so that one fstab serves hosts with and without SELinux
	}
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch err {
	case nil:
	case unix.EACCES, unix.EPERM:
		return nil, fmt.Errorf("open %s: %w; as root, run 'chmod 666 %[1]s', or give the container --device %[1]s", device, err)
	default:
		return nil, fmt.Errorf("open %s: %w; install the fuse3 package and run 'modprobe fuse', or give the container --device %[1]s", device, err)
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,%s", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid(), o.common(general))
	err = unix.Mount(o.Source, o.Mountpoint, "fuse."+o.Subtype, general.bits, data)
	if err != nil {
		_ = unix.Close(fd)
		if err != unix.EPERM {
			return nil, &fs.PathError{Op: "mount", Path: o.Mountpoint, Err: err}
		}
		fd, err = mountByHelper(o, general)
		if err != nil {
			return nil, err
		}
	}
	c, err := newConn(fd, o.Memory)
	if err != nil {
		_ = unix.Close(fd)
		return nil, errors.Join(err, Unmount(o.Mountpoint, true))
	}
	o.Memory.Save(new(handover.Record), connRecord{FD: fd})
	return c, nil
}

// common returns the options that mount(2) and fusermount3 spell alike.
func (o Options) common(general Flags) string {
	options := append([]string{"default_permissions"}, general.labels...)
	if o.AllowOther {
		options = append(options, "allow_other")
	}
	return strings.Join(options, ",")
}

// mountByHelper has the set-user-id helper mount, and pass the device back.
func mountByHelper(o Options, general Flags) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	options := []string{o.common(general), "subtype=" + o.Subtype, "fsname=" + strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(o.Source)}
	options = append(options, general.helperOptions()...)
	cmd := exec.Command(helper, "-o", strings.Join(options, ","), "--", o.Mountpoint)
	cmd.Env, cmd.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	err = runHelper(cmd)
	_ = theirs.Close()
	if err != nil && strings.Contains(err.Error(), "unknown option") {
		return -1, fmt.Errorf("%w; leave that option out, mount as root, or install a later fuse3", err)
	}
	if err != nil {
		return -1, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("receive %s from %s: %w", device, helper, err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, fmt.Errorf("%s did not pass back %s", helper, device)
}

func runHelper(cmd *exec.Cmd) error {
	output, err := cmd.CombinedOutput()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%s is needed to mount without root; install the fuse3 package", helper)
	case err != nil && len(output) > 0:
		return errors.New(string(bytes.TrimSpace(output)))
	}
	return err
}

// Unmount unmounts a FUSE filesystem. If it is in use, lazy takes it out of the
// tree all the same; otherwise the error wraps EBUSY.
func Unmount(mountpoint string, lazy bool) error {
	how, args := unix.UMOUNT_NOFOLLOW, "-u"
	if lazy {
		how, args = how|unix.MNT_DETACH, "-uz"
	}
	err := unix.Unmount(mountpoint, how)
	if err == unix.EPERM {
		cmd := exec.Command(helper, args, "--", mountpoint)
		cmd.Env = []string{"LC_ALL=C"}
		err = runHelper(cmd)
		if err != nil && strings.Contains(err.Error(), "resource busy") {
			err = unix.EBUSY
		}
	}
	if err != nil {
		return &fs.PathError{Op: "unmount", Path: mountpoint, Err: err}
	}
	return nil
}
