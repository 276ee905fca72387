//go:build !amd64

package proc

// No call has these numbers. Where the older forms exist, a thread in one counts
// as able to wake.
const (
	sysPoll = -2 - iota
	sysSelect
	sysEpollWait
)
