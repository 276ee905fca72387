package proc

import "strings"

// A WaitChannel is the kernel function in which a thread sleeps. It is empty if
// the thread runs, or if the kernel does not say.
type WaitChannel string

// ReadWaitChannel returns where a thread sleeps.
func ReadWaitChannel(tid int) WaitChannel {
	var buf [128]byte
	function, _ := read(tid, "wchan", buf[:0])
	return WaitChannel(strings.TrimPrefix(string(function), "0"))
}

// IsFUSE reports whether the thread waits for the answer to a FUSE request.
func (c WaitChannel) IsFUSE() bool {
	return strings.HasPrefix(string(c), "request_wait_answer") || strings.Contains(string(c), "fuse_")
}

// IsVfork reports whether the thread waits for a child that shares its memory,
// as in posix_spawn.
func (c WaitChannel) IsVfork() bool {
	return strings.HasPrefix(string(c), "kernel_clone") || strings.Contains(string(c), "vfork")
}
