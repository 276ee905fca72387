//go:build !amd64

package proc

import "golang.org/x/sys/unix"

// sysFstatat is its number in the table that arm64 and all newer processors share.
const sysFstatat = 79

// No call has these numbers. Where the older forms exist, a thread in one counts
// as able to wake.
const (
	sysPoll = noCall - 1 - iota
	sysSelect
	sysEpollWait
	sysStat
	sysLstat
	sysMkdir
	sysMknod
	sysSymlink
	sysLink
)

// narrowCalls has the stat calls of 32-bit ARM, with their nearest equivalents here.
var narrowCalls = map[int]int{106: sysStat, 107: sysLstat, 195: sysStat, 196: sysLstat, 327: sysFstatat, 397: unix.SYS_STATX}
