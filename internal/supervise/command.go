package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/cli"
	"dsfs/internal/ctl"
)

// The statuses that shells give a command that cannot be started.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// A command is the running child.
type command struct {
	pid     int
	signals chan os.Signal
	exited  chan syscall.WaitStatus
}

func start(m *ctl.Mount, argv, settings []string) (*command, error) {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, startFailure(argv[0], err)
	}
	// Between fork and exec no signal could end a wait for the program's own
	// enqueue, so the wait is made here. The child is inside this hold.
	abs, _ := filepath.Abs(path) // at worst the exec waits instead
	if _, onMount := ctl.Beneath(m.Root, abs); onMount {
		program, err := os.Open(path)
		if err == nil {
			defer program.Close()
		} else if !errors.Is(err, fs.ErrPermission) {
			return nil, err
		}
	}

	c := &command{signals: make(chan os.Signal, 8), exited: make(chan syscall.WaitStatus, 1)}
	// One that is ignored, as under nohup, must stay so in the command.
	forwarded := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}
	signal.Notify(c.signals, slices.DeleteFunc(forwarded, signal.Ignored)...)

	attr := &syscall.ProcAttr{Env: environment(settings), Files: []uintptr{0, 1, 2}}
	c.pid, err = syscall.ForkExec(path, argv, attr)
	if err == unix.ENOEXEC { // a script with no #! line, which shells and execvp run
		c.pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, argv[1:]), attr)
	}
	if err != nil {
		return nil, startFailure(argv[0], err)
	}
	go c.reap()
	return c, nil
}

func startFailure(name string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return cli.Exit(statusNotFound, fmt.Errorf("%s: command not found", ctl.Quote(name)))
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return cli.Exit(statusCannotRun, fmt.Errorf("cannot run %s: %w", ctl.Quote(name), err))
}

// environment returns this process's, with settings in place of any that it has.
func environment(settings []string) []string {
	env := os.Environ()
	for _, setting := range settings {
		key, _, _ := strings.Cut(setting, "=")
		env = slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, key+"=") })
	}
	return append(env, settings...)
}

// reap also collects the orphans that this process has adopted.
func (c *command) reap() {
	for {
		var status syscall.WaitStatus
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == c.pid || err == unix.ECHILD {
			c.exited <- status
			return
		}
	}
}

// forward passes a signal on, unless the terminal has sent it to both.
func (c *command) forward(sig os.Signal) {
	if (sig == unix.SIGINT || sig == unix.SIGQUIT) && inForeground(c.pid) {
		return
	}
	_ = unix.Kill(c.pid, sig.(syscall.Signal)) // it may have just exited
}

func inForeground(pid int) bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	foreground, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	group, _ := unix.Getpgid(pid)
	return err == nil && group == foreground
}
