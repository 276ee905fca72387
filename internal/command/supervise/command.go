package supervise

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/proc"
)

func start(m *ctl.Mount, argv, settings []string, signals *relay) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: launch.Override(os.Environ(), settings...), Files: []uintptr{0, 1, 2}}
	path, err := launch.LookPath(argv[0], "", attr.Env)
	if err != nil {
		return 0, withStatus(err)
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
	signals.direct(func() int {
		pid, err = launch.Start(path, argv, attr)
		return pid
	})
	return pid, withStatus(err)
}

// withStatus gives a failure to launch its exit status.
func withStatus(err error) error {
	failure, ok := errors.AsType[*launch.Error](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, fs.ErrNotExist): // a missing interpreter, as env(1) has it
		return cli.Exit(launch.StatusNotFound, err)
	}
	return cli.Exit(failure.Status, err)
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

// strangers are the children that this process had before its command began, and
// so are no part of the job. In "dsfs run ... 2> >(tee log)", bash makes tee one.
type strangers []proc.ID

func findStrangers() strangers {
	// Mostly there are none, which this tells far sooner than /proc.
	if unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == unix.ECHILD {
		return nil
	}
	self, _ := proc.ReadStat(os.Getpid()) // without /proc nothing is killed either
	return self.Children()
}

// killOthers kills all that the command has started.
func (s strangers) killOthers() { proc.KillDescendants(os.Getpid(), s...) }
