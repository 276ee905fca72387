package daemon

import (
	systemd "github.com/coreos/go-systemd/v22/daemon"

	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// childEnv marks the copy of the command that is to be the daemon. It
	// reports on descriptor 3: readyMessage, or the text of an error.
	childEnv     = "_DSFS_DAEMON"
	readyMessage = "ready"
)

// start calls serve in the process that is to be the daemon. serve calls ready
// once the mount works.
func start(c Config, serve func(ready func()) error) error {
	switch {
	case c.Foreground:
		return serve(func() { notify("READY=1\nSTATUS=") }) // the empty status withdraws any earlier one
	case os.Getenv(childEnv) == "":
		if err := spawn(); err != nil {
			return err
		}
		// Once the kernel has cached this name, .ctl answers even while a stuck
		// call holds its lock on the mount's root.
		_, _ = os.Stat(filepath.Join(c.Mountpoint, ".ctl/status"))
		return nil
	}
	unix.CloseOnExec(3)
	parent := os.NewFile(3, "parent")
	defer parent.Close()
	// These fail only if there is no longer anyone to tell.
	err := serve(func() {
		detach()
		_, _ = parent.WriteString(readyMessage)
		_ = parent.Close()
	})
	if err != nil {
		detach()
		_, _ = parent.WriteString(err.Error())
	}
	return err
}

// detach lets go of the caller's session and standard error. It must not come
// before the mount: autofs blocks a look at an automount point unless it comes
// from the process group that was asked to mount it.
func detach() {
	_, _ = unix.Setsid() // it fails only if done already
	if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), unix.Stderr, 0)
		_ = null.Close()
	}
}

// spawn runs this command again, and waits for its report.
func spawn() error {
	// A descriptor that the daemon kept could be a pipe, or a hold, for ever.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w; dsfs needs Linux 5.11 or later", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	reports, child, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	cmd := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), childEnv+"=1"),
		ExtraFiles: []*os.File{child}, Stderr: os.Stderr,
	}
	err = cmd.Start()
	_ = child.Close()
	if err != nil {
		return err
	}
	report, err := io.ReadAll(reports)
	if err != nil || string(report) == readyMessage {
		return err
	}
	if err := cmd.Wait(); len(report) == 0 {
		return fmt.Errorf("the daemon ended before it had mounted (%v)", err)
	}
	return errors.New(string(report))
}

// notify tells the service manager, if there is one.
func notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		// The manager keeps standard error beside its own report of the timeout.
		fmt.Fprintf(os.Stderr, "dsfs mount: report to $NOTIFY_SOCKET: %v\n", err)
	}
}
