// Package launch finds and starts a user's command as a shell would, for
// 'dsfs run' and for the workers of a queue.
package launch

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// The exit statuses that shells give.
const (
	StatusCannotRun = 126
	StatusNotFound  = 127
	// StatusSignal is added to the number of the signal that killed a command.
	StatusSignal = 128
)

// An Error says why a command could not be started.
type Error struct {
	// Status is StatusCannotRun or StatusNotFound.
	Status int
	error
}

func (e *Error) Unwrap() error { return e.error }

// LookPath finds a program from a directory, which is the current one if empty,
// and by the PATH in env. exec.LookPath knows only those of this process.
func LookPath(name, dir string, env []string) (string, error) {
	places, searched := []string{""}, !strings.Contains(name, "/")
	if searched {
		places = strings.Split(cmp.Or(lookUp(env, "PATH"), "/usr/local/bin:/usr/bin:/bin"), ":")
	}
	var refusal error
	for _, place := range places {
		path := within(dir, within(place, name))
		var st unix.Stat_t
		switch err := unix.Stat(path, &st); {
		case err == nil && st.Mode&unix.S_IFMT != unix.S_IFDIR:
			if unix.Access(path, unix.X_OK) == nil {
				return path, nil
			}
			refusal = fmt.Errorf("%w; is it executable?", unix.EACCES)
		case !searched && err != unix.ENOENT:
			refusal = cmp.Or[error](err, unix.EISDIR)
		}
	}
	if refusal != nil {
		return "", cannotRun(name, refusal)
	}
	return "", &Error{StatusNotFound, fmt.Errorf("%s: command not found; check its spelling and PATH, or use sh -c for a shell's syntax", ctl.Quote(name))}
}

// within is filepath.Join without the cleaning, which would misread "link/..".
func within(dir, path string) string {
	if dir == "" || strings.HasPrefix(path, "/") {
		return path
	}
	return dir + "/" + path
}

// Start starts the program that LookPath found. The caller must reap it.
func Start(path string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	// ForkExec keeps its processor until the exec is done, which may wait for a hold.
	// Timers and signals need another meanwhile.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	pid, err = syscall.ForkExec(path, argv, attr)
	if err == unix.ENOEXEC { // a script with no #! line, which shells and execvp run
		pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, argv[1:]), attr)
	}
	if err == nil {
		return pid, nil
	}
	if _, gone := os.Stat(attr.Dir); attr.Dir != "" && gone != nil {
		err = fmt.Errorf("its directory %s is gone", ctl.Quote(attr.Dir))
	} else if err == unix.ENOENT {
		err = fmt.Errorf("its interpreter was not found; check its first line: %w", err)
	}
	return 0, cannotRun(argv[0], err)
}

func cannotRun(name string, err error) error {
	return &Error{StatusCannotRun, fmt.Errorf("cannot run %s: %w", ctl.Quote(name), err)}
}

// Status returns the exit status that a shell would give a command that has ended.
func Status(status syscall.WaitStatus) int {
	if status.Signaled() {
		return StatusSignal + int(status.Signal())
	}
	return status.ExitStatus()
}

// Override returns env with settings in place of any of the same names.
func Override(env []string, settings ...string) []string {
	env = slices.Clone(env)
	for _, setting := range settings {
		prefix := setting[:strings.IndexByte(setting, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, prefix) }), setting)
	}
	return env
}

func lookUp(env []string, key string) string {
	for _, setting := range env {
		if name, value, _ := strings.Cut(setting, "="); name == key {
			return value
		}
	}
	return ""
}
