package stuck

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// timed asks a question that is answered once storage is closed, or at once if it is nil.
func timed(g *Guard[int], key int, storage chan struct{}) (time.Duration, error) {
	began := time.Now()
	_, err := Ask(g, key, func() (int, error) {
		if storage != nil {
			<-storage
		}
		return key, nil
	})
	return time.Since(began), err
}

func TestAStuckKeyIsWaitedForOnceAndSparesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Guard[int]
		storage := make(chan struct{})
		for _, want := range []time.Duration{Patience, 0} {
			took, err := timed(&g, 1, storage)
			require.ErrorIs(t, err, syscall.ETIMEDOUT)
			assert.Equal(t, want, took)
		}
		answer, err := Ask(&g, 2, func() (int, error) { return 42, syscall.ENOENT })
		require.ErrorIs(t, err, syscall.ENOENT)
		assert.Equal(t, 42, answer)

		close(storage)
		synctest.Wait()
		_, err = timed(&g, 1, nil)
		assert.NoError(t, err, "the key is asked about again once its call has returned")
	})
}

func TestOverdueCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Guard[int]{Hurry: 10 * time.Millisecond}
		storage := make(chan struct{})
		defer close(storage)
		var total time.Duration
		for key := range 2 * maxOverdue {
			took, err := timed(&g, key, storage)
			require.ErrorIs(t, err, syscall.ETIMEDOUT)
			total += took
		}
		assert.Equal(t, Patience+(maxOverdue-1)*g.Hurry, total)
	})
}

func TestRunReportsWhetherTheCallReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.True(t, Run(time.Second, func() { time.Sleep(990 * time.Millisecond) }))
		assert.False(t, Run(time.Second, func() { time.Sleep(2 * time.Second) }))
		time.Sleep(time.Second)
	})
}
