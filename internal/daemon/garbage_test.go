package daemon

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	becomes := func(percent uint64) func() bool {
		return func() bool {
			runtime.GC()
			setting := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(setting)
			return setting[0].Value.Uint64() == percent
		}
	}
	limitGarbage(0)
	large := make([]byte, 8*ampleGarbage)
	assert.Eventually(t, becomes(40), time.Minute, time.Millisecond)
	runtime.KeepAlive(large)
	assert.Eventually(t, becomes(300), time.Minute, time.Millisecond)
}
