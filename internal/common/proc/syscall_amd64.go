package proc

import "golang.org/x/sys/unix"

const sysFstatat = unix.SYS_NEWFSTATAT

// These calls are older forms that most architectures lack.
const (
	sysPoll      = unix.SYS_POLL
	sysSelect    = unix.SYS_SELECT
	sysEpollWait = unix.SYS_EPOLL_WAIT
	sysStat      = unix.SYS_STAT
	sysLstat     = unix.SYS_LSTAT
	sysMkdir     = unix.SYS_MKDIR
	sysMknod     = unix.SYS_MKNOD
	sysSymlink   = unix.SYS_SYMLINK
	sysLink      = unix.SYS_LINK
)

// narrowCalls has the stat calls of i386, with their nearest equivalents here.
var narrowCalls = map[int]int{106: sysStat, 107: sysLstat, 195: sysStat, 196: sysLstat, 300: sysFstatat, 383: unix.SYS_STATX}
