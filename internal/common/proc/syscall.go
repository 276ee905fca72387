package proc

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A systemCall is the call in which a thread is blocked. Its number is noCall if
// the thread runs, or is blocked outside any call.
type systemCall struct {
	number  int
	args    [6]uint64
	stack   uint64
	running bool
	// narrow is set for a 32-bit program. Its number is translated if it is one of
	// narrowCalls, and is otherwise noCall.
	narrow bool
}

const noCall = -1

// readSystemCall fails if the thread has gone, or may not be traced.
func readSystemCall(tid int) (systemCall, error) {
	var buf [256]byte
	data, err := read(tid, "syscall", buf[:0])
	fields := bytes.Fields(data)
	call := systemCall{number: noCall, running: len(fields) == 1}
	if err != nil || len(fields) <= len(call.args) {
		return call, err
	}
	for i := range call.args {
		call.args[i] = number(bytes.TrimPrefix(fields[i+1], []byte("0x")), 16)
	}
	call.number, err = strconv.Atoi(string(fields[0]))
	call.stack = number(bytes.TrimPrefix(fields[len(fields)-2], []byte("0x")), 16)
	if call.stack <= math.MaxUint32 && isNarrow(tid) {
		translated, known := narrowCalls[call.number]
		call.number, call.narrow = noCall, true
		if known {
			call.number = translated
		}
	}
	return call, err
}

// isNarrow reports whether a thread runs a 32-bit program. Its auxiliary vector
// starts with a small type and a value, which then share the first eight bytes.
func isNarrow(tid int) bool {
	auxv, _ := read(tid, "auxv", nil) // it can be read if the call can
	return len(auxv) >= 8 && binary.NativeEndian.Uint64(auxv) > math.MaxUint32
}

// requestingCall returns the call of a thread that is waiting for a FUSE request.
// The request can be read before the thread has gone to sleep, so it waits for that.
func requestingCall(tid int) systemCall {
	for pause := 20 * time.Microsecond; ; pause *= 2 {
		if call, _ := readSystemCall(tid); !call.running || pause > time.Second { // what cannot be read is noCall
			return call
		}
		time.Sleep(pause)
	}
}

// StatsByName reports whether a thread, which is waiting for a FUSE request, is
// seen to be in stat(2) or one of its kin, with a path and not a descriptor.
func StatsByName(tid int) bool {
	switch call := requestingCall(tid); call.number {
	case unix.SYS_STATX:
		return call.args[2]&unix.AT_EMPTY_PATH == 0
	case sysFstatat:
		return call.args[3]&unix.AT_EMPTY_PATH == 0
	default:
		return call.number == sysStat || call.number == sysLstat
	}
}

// OpensToWrite reports whether a thread, which is waiting for a FUSE request, is
// seen to be opening a file only to write to it.
func OpensToWrite(tid int) bool {
	call := requestingCall(tid)
	return call.number == unix.SYS_OPENAT && call.args[2]&unix.O_ACCMODE == unix.O_WRONLY
}

// SubmitsToIOURing reports whether a thread, which is waiting for a FUSE request,
// is submitting work to an io_uring, and is not one of the kernel's workers.
func SubmitsToIOURing(tid int) bool {
	if name := NameOf(tid); strings.HasPrefix(name, "iou-") {
		return strings.HasPrefix(name, "iou-sqp-")
	}
	return requestingCall(tid).number == unix.SYS_IO_URING_ENTER
}
