package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// ampleGarbage is how much may gather between collections before memory counts for more than time.
const ampleGarbage = 12 << 20

// gcPercent lets a small heap gather ampleGarbage, and a large one grow by two fifths. Most of
// a large heap is the nodes of the files that the kernel knows, which last.
func gcPercent(live uint64) int {
	const leastHeap = 4 << 20 // Go takes the percentage of at least this
	return int(max(100*ampleGarbage/max(live, leastHeap), 40))
}

// limitGarbage applies gcPercent after each collection. inForce is the present setting.
func limitGarbage(inForce int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if percent := gcPercent(live[0].Value.Uint64()); percent != inForce { // setting it stops every goroutine
		debug.SetGCPercent(percent)
		inForce = percent
	}
	runtime.AddCleanup(new(*byte), limitGarbage, inForce)
}
