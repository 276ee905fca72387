package daemon

import (
	"fmt"
	"net/url"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

const (
	// storedLog is where a daemon logs that has nowhere else to.
	storedLog = dataset.StateDir + "/log"
	// maxStoredLog is the size past which a new daemon starts that log afresh.
	maxStoredLog = 16 << 20
)

// openLog returns the log, and its name in the store if it is kept there.
func openLog(c Config, store *dataset.Store) (log *os.File, stored string, err error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	switch {
	case c.Log != "":
		if log, err = os.OpenFile(c.Log, flags, 0o600); err != nil {
			return nil, "", fmt.Errorf("log: %w", err)
		}
	case c.Foreground:
		return os.Stderr, "", nil
	default:
		storedLog := storedLog
		if c.Sysplex.Endpoints != nil { // appends from several hosts would overwrite each other
			storedLog += "." + url.PathEscape(c.System)
		}
		if st, err := store.Stat(storedLog); err == nil && st.Size > maxStoredLog {
			flags |= unix.O_TRUNC
		}
		fd, err := store.OpenAt(storedLog, flags, 0o600)
		if err != nil {
			return nil, "", fmt.Errorf("open %s: %w; name another log with --log", storedLog, err)
		}
		log, stored = os.NewFile(uintptr(fd), storedLog), storedLog
	}
	if c.Foreground {
		return log, stored, nil
	}
	return log, stored, debug.SetCrashOutput(log, debug.CrashOptions{})
}
