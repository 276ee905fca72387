package proc

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// NameOf returns a thread's short name, or "" if it has gone.
func NameOf(tid int) string {
	st, _ := ReadStat(tid)
	return st.Name
}

// StatsByName reports whether a thread, which is waiting for a FUSE request, is
// seen to be in stat(2) or one of its kin, with a path and not a descriptor.
func StatsByName(tid int) bool {
	var fields [][]byte
	// The request can be read before the thread has gone to sleep.
	for pause := 20 * time.Microsecond; len(fields) < 2 && pause < time.Second; pause *= 2 {
		data, err := read(tid, "syscall", nil)
		if err != nil {
			return false
		}
		if fields = bytes.Fields(data); len(fields) < 2 {
			time.Sleep(pause)
		}
	}
	const arguments = 6
	if len(fields) <= arguments {
		return false
	}
	byName := func(flagsArgument int) bool {
		flags, _ := strconv.ParseUint(string(fields[1+flagsArgument]), 0, 64)
		return flags&unix.AT_EMPTY_PATH == 0
	}
	switch call := number(fields[0], 10); call {
	case unix.SYS_STATX:
		return byName(2)
	case sysFstatat:
		return byName(3)
	default:
		return slices.Contains(oldStatCalls, call)
	}
}
