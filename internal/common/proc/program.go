package proc

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Program is a process as a whole.
type Program struct {
	ID
	// Executable is the last element of its path.
	Executable string
	// Threads are in the order of their creation.
	Threads []int
	// Caught has bit N-1 set if signal N has a handler.
	Caught uint64
	// HasTimers is set if it has made a POSIX timer, armed or not.
	HasTimers bool
}

// Catches reports whether the program has a handler for a signal.
func (p Program) Catches(signal unix.Signal) bool { return p.Caught>>(signal-1)&1 != 0 }

// CatchesChildren reports whether the end of a child runs a handler.
func (p Program) CatchesChildren() bool { return p.Catches(unix.SIGCHLD) }

// ReadProgram fails if the process has gone, or may not be inspected. One that
// has exited, but is yet to be reaped, has no threads.
func ReadProgram(pid int) (Program, bool) {
	st, err := ReadStat(pid)
	if err != nil || st.exited() {
		return Program{ID: st.ID}, err == nil
	}
	p := Program{ID: st.ID, Threads: []int{pid}, Caught: st.Caught}
	if st.Threads > 1 {
		p.Threads = numbered(path(pid, "task"), 0)
	}
	executable, err := os.Readlink(path(pid, "exe"))
	var buf [256]byte
	timers, _ := read(pid, "timers", buf[:0]) // not every kernel lists them
	p.Executable, p.HasTimers = filepath.Base(executable), len(timers) > 0
	return p, err == nil && len(p.Threads) > 0
}

func getenv(pid int, name string) string {
	environ, _ := read(pid, "environ", nil) // what cannot be read is not set
	for setting := range bytes.SplitSeq(environ, []byte{0}) {
		if text, ok := bytes.CutPrefix(setting, []byte(name+"=")); ok {
			return string(text)
		}
	}
	return ""
}

// children fails on a kernel that does not list them.
func children(p Program) (pids []int, listed bool) {
	for _, tid := range p.Threads {
		var buf [256]byte
		list, err := read(p.PID, "task/"+strconv.Itoa(tid)+"/children", buf[:0])
		listed = listed || err == nil
		for _, field := range bytes.Fields(list) {
			pids = append(pids, int(number(field, 10)))
		}
	}
	return pids, listed || len(p.Threads) == 0
}
