package daemon

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"runtime/debug"

	"dsfs/dataset"
)

// maxStoredLog is the size at which the stored log becomes the old log.
const maxStoredLog = 8 << 20

// openLog returns the log, and its name in the store if it is kept there. inherited is
// the last daemon's descriptor of the file that --log names, or 0.
func openLog(c Config, state *os.Root, inherited int) (log io.Writer, stored string, err error) {
	switch {
	case c.Log != "":
		var f *os.File
		if inherited != 0 { // the mount may cover its path
			f = os.NewFile(uintptr(inherited), c.Log)
		} else {
			f, err = os.OpenFile(c.Log, logFlags, 0o600)
		}
		if err != nil {
			return nil, "", fmt.Errorf("log: %w", err)
		}
		if !c.Foreground {
			err = debug.SetCrashOutput(f, debug.CrashOptions{})
		}
		return f, "", err
	case c.Foreground:
		return os.Stderr, "", nil
	}
	l := &rotatingLog{state: state, name: "log", limit: maxStoredLog}
	if c.Sysplex.Endpoints != nil { // appends from several hosts would overwrite each other
		l.name += "." + url.PathEscape(c.System)
	}
	stored = dataset.StateDir + "/" + l.name
	if err := l.open(); err != nil {
		return nil, "", fmt.Errorf("open %s: %w; name another log with --log", stored, err)
	}
	return l, stored, nil
}

const logFlags = os.O_WRONLY | os.O_CREATE | os.O_APPEND

// A rotatingLog is where a daemon logs that has nowhere else to. When it is full
// it takes the name oldNAME, so the two hold the latest lines within a fixed size.
type rotatingLog struct {
	state       *os.Root
	name        string
	file        *os.File
	size, limit int64
}

func (l *rotatingLog) open() error {
	f, err := l.state.OpenFile(l.name, logFlags, 0o600)
	if err != nil {
		return err
	}
	_ = l.file.Close() // there is none the first time
	l.file = f
	l.size, err = f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return debug.SetCrashOutput(f, debug.CrashOptions{})
}

func (l *rotatingLog) Write(p []byte) (int, error) {
	if l.size > 0 && l.size+int64(len(p)) > l.limit {
		if err := l.state.Rename(l.name, "old"+l.name); err != nil && !os.IsNotExist(err) {
			return 0, err
		}
		if err := l.open(); err != nil {
			return 0, err
		}
	}
	n, err := l.file.Write(p)
	l.size += int64(n)
	return n, err
}
