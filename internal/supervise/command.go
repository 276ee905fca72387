package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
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

func start(m *ctl.Mount, argv, settings []string, signals *relay) (pid int, err error) {
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, startFailure(argv[0], err)
	}
	// Between fork and exec no signal could end a wait for the program's own
	// enqueue, so the wait is made here. The child is inside this hold.
	abs, _ := filepath.Abs(path) // at worst the exec waits instead
	if _, onMount := ctl.Beneath(m.Root, abs); onMount {
		program, err := os.Open(path)
		if err == nil {
			defer program.Close()
		} else if !errors.Is(err, fs.ErrPermission) {
			return 0, err
		}
	}

	attr := &syscall.ProcAttr{Env: environment(settings), Files: []uintptr{0, 1, 2}}
	signals.direct(func() int {
		pid, err = syscall.ForkExec(path, argv, attr)
		if err == unix.ENOEXEC { // a script with no #! line, which shells and execvp run
			pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, argv[1:]), attr)
		}
		return pid
	})
	if err != nil {
		return 0, startFailure(argv[0], err)
	}
	return pid, nil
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

// reap waits for the command, and collects the orphans that this process has adopted.
func reap(command int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		if pid, err := syscall.Wait4(-1, &status, 0, nil); pid == command || err == unix.ECHILD {
			return status
		}
	}
}
