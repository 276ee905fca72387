package retry

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type call struct{ drops atomic.Int32 }

func (c *call) Drop() { c.drops.Add(1) }

// keptFor returns how long a call is kept for a thread that behaves as observe says.
func keptFor(observe func(elapsed time.Duration) Observation) time.Duration {
	start, c := time.Now(), new(call)
	table := Table[*call]{Observe: func(int) Observation { return observe(time.Since(start)) }}
	table.Add(1, c, false)
	for c.drops.Load() == 0 {
		time.Sleep(lookInterval)
		synctest.Wait()
	}
	return time.Since(start)
}

func TestCallIsKeptOnlyWhileItsThreadMayReturn(t *testing.T) {
	for name, c := range map[string]struct {
		observe func(time.Duration) Observation
		want    time.Duration
	}{
		"left":     {func(time.Duration) Observation { return Observation{Activity: Left} }, lookInterval},
		"idle":     {func(time.Duration) Observation { return Observation{Activity: SeemsIdle} }, 2 * lookInterval},
		"computes": {func(d time.Duration) Observation { return Observation{RunTime: d} }, MaxRun + 2*lookInterval},
		"starved":  {func(time.Duration) Observation { return Observation{} }, MaxSilence + lookInterval},
		"idle at every other look": {func(d time.Duration) Observation {
			return Observation{Activity: Activity(d / lookInterval % 2)}
		}, MaxSilence + lookInterval},
	} {
		synctest.Test(t, func(t *testing.T) { assert.Equal(t, c.want, keptFor(c.observe), name) })
	}
}

func TestRequestInHandKeepsTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, c := Table[*call]{Observe: func(int) Observation { return Observation{Activity: SeemsIdle} }}, new(call)
		table.Add(1, c, false)
		request := table.Begin(1)
		time.Sleep(2 * MaxSilence)
		assert.Same(t, c, table.Peek(1))
		request.End()
		time.Sleep(3 * lookInterval)
		assert.EqualValues(t, 1, c.drops.Load())
		assert.True(t, table.Empty())
	})
}

func TestEveryCallIsTakenOrDroppedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const swept = 4
		table := Table[*call]{Observe: func(tid int) Observation {
			if tid == swept {
				return Observation{Activity: Left}
			}
			return Observation{}
		}}
		displaced, queued, plain, polling, gone := new(call), new(call), new(call), new(call), new(call)
		table.Add(1, displaced, true)
		table.Add(1, queued, true)
		table.Add(2, plain, false)
		table.Add(3, polling, false)
		table.Add(swept, gone, false)

		always := func(*call) bool { return true }
		assert.Nil(t, table.TakeQueued(2, always))
		assert.Nil(t, table.TakeQueued(1, func(*call) bool { return false }))
		assert.True(t, table.AnyQueued())
		assert.Same(t, queued, table.TakeQueued(1, always))
		assert.False(t, table.AnyQueued())

		for range maxMisses {
			table.Missed(3)
		}
		assert.Same(t, polling, table.Peek(3))
		table.Missed(3)
		table.Sweep()
		assert.Same(t, plain, table.Take(2))
		assert.True(t, table.Empty())

		time.Sleep(2 * MaxSilence)
		for c, want := range map[*call]int32{displaced: 1, queued: 0, plain: 0, polling: 1, gone: 1} {
			assert.Equal(t, want, c.drops.Load())
		}
	})
}
