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
}

type flag struct{ set, clear uintptr }

var flags = map[string]flag{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME}, "relatime": {clear: unix.MS_NOATIME},
	"nodiratime": {set: unix.MS_NODIRATIME}, "diratime": {clear: unix.MS_NODIRATIME},
	"lazytime": {set: unix.MS_LAZYTIME}, "nolazytime": {clear: unix.MS_LAZYTIME},
	"dirsync": {set: unix.MS_DIRSYNC},
}

// ParseFlags returns mount(2)'s flags. As on any FUSE mount, nosuid and nodev
// are the defaults.
func ParseFlags(names []string) (uintptr, error) {
	bits := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	for _, name := range names {
		f, ok := flags[name]
		if !ok {
			return 0, fmt.Errorf("unknown mount option %q; use ro, rw, [no]suid, [no]dev, [no]exec, [no]atime, [no]diratime, [no]lazytime, relatime, [a]sync or dirsync", name)
		}
		bits = bits&^f.clear | f.set
	}
	return bits, nil
}

// Mount mounts a filesystem, whose calls block until the Conn is served.
func Mount(o Options) (*Conn, error) {
	bits, err := ParseFlags(o.Flags)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch err {
	case nil:
	case unix.EACCES, unix.EPERM:
		return nil, fmt.Errorf("open %s: %w; as root, run 'chmod 666 %[1]s', or give the container --device %[1]s", device, err)
	default:
		return nil, fmt.Errorf("open %s: %w; install the fuse3 package and run 'modprobe fuse', or give the container --device %[1]s", device, err)
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,%s", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid(), o.common())
	if err = unix.Mount(o.Source, o.Mountpoint, "fuse."+o.Subtype, bits, data); err != nil {
		_ = unix.Close(fd)
		if err != unix.EPERM {
			return nil, &fs.PathError{Op: "mount", Path: o.Mountpoint, Err: err}
		}
		if fd, err = mountByHelper(o, bits); err != nil {
			return nil, err
		}
	}
	c, err := newConn(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, errors.Join(err, Unmount(o.Mountpoint, true))
	}
	return c, nil
}

func (o Options) common() string {
	if o.AllowOther {
		return "default_permissions,allow_other"
	}
	return "default_permissions"
}

// mountByHelper has the set-user-id helper mount, and pass the device back.
func mountByHelper(o Options, bits uintptr) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	options := []string{o.common(), "subtype=" + o.Subtype, "fsname=" + strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(o.Source)}
	for name, f := range flags {
		if f.set&bits != 0 {
			options = append(options, name)
		}
	}
	cmd := exec.Command(helper, "-o", strings.Join(options, ","), "--", o.Mountpoint)
	cmd.Env, cmd.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{theirs}
	err = runHelper(cmd)
	_ = theirs.Close()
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
		if err = runHelper(cmd); err != nil && strings.Contains(err.Error(), "resource busy") {
			err = unix.EBUSY
		}
	}
	if err != nil {
		return &fs.PathError{Op: "unmount", Path: mountpoint, Err: err}
	}
	return nil
}
