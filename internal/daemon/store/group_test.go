package store

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A slowDisk ends each flush with the error that the test sends.
type slowDisk struct {
	busy    bool
	results chan error
}

func (d slowDisk) isQuiet() bool { return !d.busy }
func (d slowDisk) flush() error  { return <-d.results }

// joinAll starts n callers, and returns their results once their group has stopped gathering.
func joinAll(groups *flushGroups, d disk, n int) <-chan bool {
	flushed := make(chan bool, n)
	for range n {
		go func() { flushed <- groups.join(d) }()
	}
	time.Sleep(groupTime)
	synctest.Wait()
	return flushed
}

func TestCallersShareOnlyAFlushThatBeginsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups flushGroups
		d := slowDisk{results: make(chan error)}
		early, late := joinAll(&groups, d, 2), joinAll(&groups, d, 2)
		d.results <- nil
		require.Equal(t, []bool{true, true}, []bool{<-early, <-early})
		synctest.Wait()
		require.Empty(t, late)
		d.results <- nil
		require.Equal(t, []bool{true, true}, []bool{<-late, <-late})
	})
}

func TestAfterAFailedFlushEachCallerFlushesItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups flushGroups
		d := slowDisk{results: make(chan error)}
		early, late := joinAll(&groups, d, 2), joinAll(&groups, d, 1)
		d.results <- unix.EIO
		require.NotContains(t, []bool{<-early, <-early, <-late, groups.join(d)}, true)
	})
}

func TestNoCallerWaitsForABusyDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups flushGroups
		start := time.Now()
		require.False(t, groups.join(slowDisk{busy: true}))
		require.Zero(t, time.Since(start))
	})
}
