package locks

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/common/proc"
)

func TestLooksAtOneHolderTakeTurnsAndDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all turns
		var looks sync.WaitGroup
		var began []time.Duration
		start := time.Now()
		for range 3 {
			looks.Go(func() {
				all.take(proc.ID{PID: 1}, func() time.Duration {
					began = append(began, time.Since(start))
					time.Sleep(time.Second)
					return time.Second
				})
			})
		}
		synctest.Wait()
		all.take(proc.ID{PID: 2}, func() time.Duration { return time.Hour })
		assert.Zero(t, time.Since(start))

		looks.Wait()
		assert.Equal(t, []time.Duration{0, 3 * time.Second, 6 * time.Second}, began)
		assert.Empty(t, all.lines)
	})
}
