//go:build !amd64

package proc

// sysFstatat is its number in the table that arm64 and all newer processors share.
const sysFstatat = 79

var oldStatCalls []uint64
