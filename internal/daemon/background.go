package daemon

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"syscall"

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
		return serve(notifyReady)
	case os.Getenv(childEnv) == "":
		return spawn()
	}
	unix.CloseOnExec(3)
	parent := os.NewFile(3, "parent")
	defer parent.Close()
	// These fail only if there is no longer anyone to tell.
	err := serve(func() {
		_, _ = parent.WriteString(readyMessage)
		_ = parent.Close()
	})
	if err != nil {
		_, _ = parent.WriteString(err.Error())
	}
	return err
}

// spawn runs this command again in a session of its own, and waits for its report.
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
		ExtraFiles: []*os.File{child}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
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
		return fmt.Errorf("the daemon ended before it had mounted (%v); try --foreground to see why", err)
	}
	return errors.New(string(report))
}
