//go:build !amd64

package proc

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
)
