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
)
