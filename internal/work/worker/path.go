package worker

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/ctl"
	"dsfs/internal/work/wire"
)

// LookPath finds a program as a shell would, with an item's directory and
// environment. exec.LookPath knows only those of this process.
func LookPath(name, dir string, env []string) (string, error) {
	places := []string{""}
	if !strings.Contains(name, "/") {
		places = strings.Split(lookUp(env, "PATH", "/usr/local/bin:/usr/bin:/bin"), ":")
	}
	denied := false
	for _, place := range places {
		path := name
		if place != "" {
			path = place + "/" + name
		}
		if !strings.HasPrefix(path, "/") {
			path = dir + "/" + path
		}
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFDIR {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		denied = true
	}
	if denied {
		return "", statusError{wire.ExitCannotRun, fmt.Errorf("cannot run %s: permission denied; is it executable?", ctl.Quote(name))}
	}
	return "", statusError{wire.ExitNotFound, fmt.Errorf("%s: command not found; check its spelling and PATH, or use sh -c for a shell's syntax", ctl.Quote(name))}
}

func cannotRun(name, dir string, err error) error {
	if _, dirErr := os.Stat(dir); dirErr != nil {
		err = fmt.Errorf("its directory %s is gone", ctl.Quote(dir))
	} else if err == unix.ENOENT {
		err = fmt.Errorf("its interpreter was not found; check its first line: %w", err)
	}
	return statusError{wire.ExitCannotRun, fmt.Errorf("cannot run %s: %w", ctl.Quote(name), err)}
}

func lookUp(env []string, key, fallback string) string {
	for _, setting := range env {
		if name, value, _ := strings.Cut(setting, "="); name == key {
			return cmp.Or(value, fallback)
		}
	}
	return fallback
}

// The variables through which a task learns where it runs.
const (
	EnvQueue     = "DSFS_QUEUE"
	EnvItem      = "DSFS_ITEM"
	EnvWorker    = "DSFS_WORKER"
	EnvWorkerDir = "DSFS_WORKER_DIR"
	EnvResult    = "DSFS_RESULT"
	EnvInput     = "DSFS_INPUT"
	EnvSettings  = "DSFS_ENV"
)

// environ returns a recipe's environment without the variables of any item
// that it was queued from.
func environ(recipe *wire.Recipe) []string {
	own := []string{EnvQueue, EnvItem, EnvWorker, EnvWorkerDir, EnvResult, EnvInput, EnvSettings}
	return slices.DeleteFunc(strings.Split(string(recipe.Env), "\x00"), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return name == "" || slices.Contains(own, name)
	})
}

// override returns env with settings in place of any of the same names.
func override(env []string, settings ...string) []string {
	env = slices.Clone(env)
	for _, setting := range settings {
		prefix := setting[:strings.IndexByte(setting, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, prefix) }), setting)
	}
	return env
}
