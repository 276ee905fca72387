package store

import (
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestNamesShareAFlushThatHasNotBegun(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer dir.Close()
	synctest.Test(t, func(t *testing.T) {
		var d dirFlusher
		var flushes atomic.Int32
		disk := make(chan error)
		schedule := func() *dirFlush {
			f, err := d.schedule(int(dir.Fd()), func(int) error {
				flushes.Add(1)
				return <-disk
			})
			require.NoError(t, err)
			return f
		}
		first := schedule()
		require.Same(t, first, schedule())
		time.Sleep(gatherTime)
		synctest.Wait()
		require.EqualValues(t, 1, flushes.Load(), "it begins though nobody waits")

		second := schedule()
		require.NotSame(t, first, second, "a flush in progress may miss a later name")
		time.Sleep(time.Hour)
		require.Same(t, second, schedule())
		disk <- nil
		disk <- unix.EIO
		require.NoError(t, first.wait())
		require.ErrorIs(t, second.wait(), unix.EIO)
		d.running.Wait()
		require.Empty(t, d.latest)
	})
}
