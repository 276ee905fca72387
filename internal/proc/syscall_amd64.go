package proc

import "golang.org/x/sys/unix"

// These calls are older forms that most architectures lack.
const (
	sysPoll      = unix.SYS_POLL
	sysSelect    = unix.SYS_SELECT
	sysEpollWait = unix.SYS_EPOLL_WAIT
)
