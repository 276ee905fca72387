package proc

import (
	"bytes"
	"strconv"
)

// A Syscall is the call in which a thread is blocked.
type Syscall struct {
	Number int
	Args   [6]uint64
}

// ReadSyscall fails if the thread runs, is in no call, or may not be traced.
func ReadSyscall(tid int) (Syscall, bool) {
	call, err := readSyscall(tid)
	return call, err == nil && call.Number >= 0
}

// readSyscall returns a Number of -1 for a thread that is in no call.
func readSyscall(tid int) (Syscall, error) {
	var buf [256]byte
	data, err := read(tid, "syscall", buf[:0])
	call, fields := Syscall{Number: -1}, bytes.Fields(data)
	if err != nil || len(fields) <= len(call.Args) {
		return call, err
	}
	for i := range call.Args {
		call.Args[i] = number(bytes.TrimPrefix(fields[i+1], []byte("0x")), 16)
	}
	call.Number, err = strconv.Atoi(string(fields[0]))
	return call, err
}
