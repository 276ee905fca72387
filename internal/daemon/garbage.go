package daemon

import (
	"os"
	"runtime/debug"
)

// ballast keeps a small heap from being collected more often than by Go's default. It is
// never touched, so it takes no memory.
var ballast []byte

// limitGarbage lets the heap grow by half between collections, where Go would let it double.
// Most of a large heap is the nodes of the files that the kernel knows, which last.
func limitGarbage() {
	if os.Getenv("GOGC") == "" && ballast == nil {
		ballast = make([]byte, 8<<20)
		debug.SetGCPercent(50)
	}
}
