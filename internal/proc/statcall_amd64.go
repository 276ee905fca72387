package proc

import "golang.org/x/sys/unix"

const sysFstatat = unix.SYS_NEWFSTATAT

// oldStatCalls take only a path. musl and older versions of glibc use them.
var oldStatCalls = []uint64{unix.SYS_STAT, unix.SYS_LSTAT}
