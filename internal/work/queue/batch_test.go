package queue

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

// A batchWorld has workers that run their batches by themselves. Most items are
// brief, but some are slow, fail, or kill their worker.
type batchWorld struct {
	*world
	fates []int

	mu sync.Mutex
	// ran has the items that began, and followers counts those that were not first in their task.
	ran       []int
	followers int
}

const (
	slow = iota
	fails
	dies
	fates = 100
)

func (w *batchWorld) Submit(spec ctl.JobSpec) (Job, error) {
	return w.hold(string(spec.Name), spec.SHR[0]), nil
}

func (w *batchWorld) StartWorker(string) (Worker, error) {
	return &batchWorker{fakeWorker: fakeWorker{w.world}, w: w}, nil
}

func (w *batchWorld) begin(number int, follows bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ran = append(w.ran, number)
	if follows {
		w.followers++
	}
}

func (w *batchWorld) begun() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.ran)
}

type batchWorker struct {
	fakeWorker
	w        *batchWorld
	recalled atomic.Bool
}

func (b *batchWorker) Recall() { b.recalled.Store(true) }

func (b *batchWorker) Run(_ context.Context, task worker.Task, listener worker.Listener) (worker.Result, worker.Output, error) {
	defer b.recalled.Store(false)
	for i, item := range append([]wire.Item{task.Item}, task.More...) {
		if i > 0 && b.recalled.Load() {
			break
		} else if i > 0 {
			listener.Next(worker.Result{}, worker.Output{})
		}
		b.w.begin(item.Number, i > 0)
		time.Sleep(time.Millisecond)
		switch b.w.fates[item.Number] {
		case slow:
			listener.Recalled()
			time.Sleep(time.Second)
			return worker.Result{}, worker.Output{}, nil
		case fails:
			return worker.Result{Ending: wire.Ending{Exit: 1, Error: "it failed"}}, worker.Output{}, nil
		case dies:
			return worker.Result{}, worker.Output{}, errDied
		}
	}
	return worker.Result{}, worker.Output{}, nil
}

func TestBatchesRunEachItemOnceAndStopWhenTold(t *testing.T) {
	const items = 1000
	t.Setenv("TMPDIR", t.TempDir())
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w, batch := &batchWorld{world: newWorld(), fates: []int{0}}, &wire.Batch{Recipe: wire.Recipe{Transform: &wire.Transform{}}}
			for n := 1; n <= items; n++ {
				w.fates = append(w.fates, random.IntN(fates))
				batch.Items = append(batch.Items, wire.Item{SHR: []ctl.Text{ctl.Text(wire.ItemName("in", n))}})
			}
			q := New(wire.Config{Name: "q", Map: true, Ordered: true, Workers: 1 + random.IntN(3)}, w, nil)
			defer stop(q)
			require.NoError(t, q.Add(batch))
			// told returns the items that have begun, with the workers in mid-item.
			told := func() []int {
				time.Sleep(time.Duration(random.IntN(300))*time.Millisecond + time.Millisecond/2)
				return w.begun()
			}
			for range 5 {
				before := told()
				require.Zero(t, q.Pause(t.Context()))
				require.Equal(t, before, w.begun(), "items began in a pause")
				require.Equal(t, items-len(before), q.Status().Queued)
				require.Len(t, q.snapshot(), items)
				q.Resume()
			}
			cleared := 0
			if seed%2 == 1 {
				cleared = items - len(told())
				q.Clear(t.Context(), time.Hour)
			}

			var collected []int
			_, err := q.Collect(t.Context(), wire.Sync, true, func(batch []Delivery) (int, error) {
				for _, d := range batch {
					report := d.Report()
					require.Equal(t, w.fates[report.Item] == fails || w.fates[report.Item] == dies, report.Error != "", report.Item)
					collected = append(collected, report.Item)
				}
				return len(batch), nil
			})
			require.NoError(t, err)
			require.Equal(t, slices.Sorted(slices.Values(w.ran)), collected)
			require.Len(t, collected, items-cleared)
			require.Equal(t, cleared, q.Status().Cleared)
			require.True(t, cleared > 0 || w.followers > items/2, "only %d items followed another", w.followers)
			require.Empty(t, w.jobsOf())
		})
	}
}
