package queue

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

// inBubble runs a test of a queue by a clock that moves only when all is idle.
func inBubble(t *testing.T, config wire.Config, test func(*testing.T, *world, *Queue)) {
	t.Helper()
	t.Setenv("TMPDIR", t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		config.Name = "q"
		q := New(config, w, nil)
		defer stop(q)
		test(t, w, q)
	})
}

func add(t *testing.T, q *Queue, datasets ...ctl.Text) {
	t.Helper()
	batch := &wire.Batch{}
	for _, dataset := range datasets {
		batch.Items = append(batch.Items, wire.Item{OLD: []ctl.Text{dataset}})
	}
	require.NoError(t, q.Add(batch))
	synctest.Wait()
}

// after returns the items that are running once some time has passed.
func (w *world) after(d time.Duration) []int {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.running))
}

func TestAClearKillsItemsWhenItsGraceIsOver(t *testing.T) {
	inBubble(t, wire.Config{Workers: 2}, func(t *testing.T, w *world, q *Queue) {
		t.Helper()
		add(t, q, "a", "b", "c")
		q.Clear(now(), time.Minute)
		assert.Equal(t, []int{1, 2}, w.after(time.Minute-1))
		w.running[1].ending <- fakeEnding{}
		assert.Empty(t, w.after(1))
		assert.Equal(t, wire.Counts{Succeeded: 1, Cleared: 2, Uncollected: 1}, q.Status().Counts)
	})
}

func TestAClearLetsSetupGoOnBriefly(t *testing.T) {
	inBubble(t, wire.Config{Workers: 1, Setup: "hook"}, func(t *testing.T, w *world, q *Queue) {
		t.Helper()
		assert.Equal(t, []int{0}, w.after(time.Hour))
		q.Clear(now(), 0)
		assert.Equal(t, []int{0}, w.after(setupGrace-1))
		assert.Empty(t, w.after(1))
	})
}

func TestACollectorTimesOut(t *testing.T) {
	inBubble(t, wire.Config{Workers: 1}, func(t *testing.T, _ *world, q *Queue) {
		t.Helper()
		add(t, q, "a", "b")
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		outcome, err := q.Collect(ctx, wire.Wait, false, nil)
		require.NoError(t, err)
		assert.Equal(t, wire.Outcome{TimedOut: true, Unfinished: 2}, outcome)
		assert.Equal(t, time.Hour, time.Since(began))
	})
}

func TestAnItemWithNoPlaceInTheLockQueuesIsTriedAgain(t *testing.T) {
	inBubble(t, wire.Config{Workers: 1}, func(t *testing.T, w *world, q *Queue) {
		t.Helper()
		w.hold("stranger", "busy")
		brief := w.hold("stranger", "brief")
		add(t, q, append(slices.Repeat([]ctl.Text{"busy"}, maxClaims), "brief")...)
		assert.Len(t, w.jobsOf(), maxClaims)
		brief.Close()
		assert.Empty(t, w.after(reviewInterval-1))
		assert.Equal(t, []int{maxClaims + 1}, w.after(1))
	})
}

func TestAGrantThatARunningItemWaitsForIsGivenBack(t *testing.T) {
	inBubble(t, wire.Config{Workers: 1}, func(t *testing.T, w *world, q *Queue) {
		t.Helper()
		stranger := w.hold("stranger", "a")
		add(t, q, "a", "b")
		stranger.Close()
		w.after(time.Hour)
		assert.Contains(t, w.jobsOf(), 1, "it keeps a grant that is in nobody's way")
		open := w.hold(fmt.Sprint("open by q/", 2), "a")
		assert.True(t, open.Waiting())
		w.after(reviewInterval)
		assert.False(t, open.Waiting())
	})
}
