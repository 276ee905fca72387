package vfile

import "syscall"

// A Snapshot is a read-only File whose content was fixed when it was opened.
type Snapshot []byte

// Read implements File.
func (s Snapshot) Read(_ Call, p []byte, off int64) (int, error) {
	return copy(p, s[min(off, int64(len(s))):]), nil
}

// Write implements File.
func (Snapshot) Write(Call, []byte) error { return syscall.EBADF }

// Close implements File.
func (Snapshot) Close() {}
