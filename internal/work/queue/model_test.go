package queue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/worker"
)

// A model knows what has been done to a queue, and so what must be true of it.
type model struct {
	*world
	q *Queue

	// datasets has that of each item, or "". Item n is at n-1.
	datasets []ctl.Text
	// ends has the last state of the items whose end the test has brought about.
	ends       map[int]wire.State
	publishing map[int]chan worker.Result
	strangers  map[ctl.Text]*fakeJob
	collected  []int

	paused, closed bool
	// seen is how many of the world's starts have been checked.
	seen int
}

func now() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

var someDataset = rapid.SampledFrom([]ctl.Text{"", "a", "b"})

func (m *model) add(t *rapid.T) {
	item, dataset := wire.Item{}, someDataset.Draw(t, "dataset")
	if dataset != "" {
		item.OLD = []ctl.Text{dataset}
	}
	err := m.q.Add(&wire.Batch{Items: []wire.Item{item}})
	if m.closed {
		require.ErrorIs(t, err, ErrClosed)
		return
	}
	require.NoError(t, err)
	m.datasets = append(m.datasets, dataset)
}

func pick[V any](t *rapid.T, items map[int]V) int {
	if len(items) == 0 {
		t.Skip("there is no such item")
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(items))).Draw(t, "item")
}

func (m *model) drawResult(t *rapid.T, n int) worker.Result {
	m.ends[n] = wire.Succeeded
	if rapid.Bool().Draw(t, "fails") {
		m.ends[n] = wire.Failed
		return worker.Result{Ending: wire.Ending{Exit: 1, Error: "it failed"}}
	}
	return worker.Result{}
}

func (m *model) endTask(t *rapid.T) {
	n := pick(t, m.running)
	var end fakeEnding
	switch rapid.IntRange(0, 3).Draw(t, "how") {
	case 0:
		end.death, m.ends[n] = errDied, wire.Failed
	case 1:
		m.publishing[n] = make(chan worker.Result, 1)
		end.result.Published = m.publishing[n]
	default:
		end.result = m.drawResult(t, n)
	}
	m.running[n].ending <- end
}

func (m *model) publish(t *rapid.T) {
	n := pick(t, m.publishing)
	m.publishing[n] <- m.drawResult(t, n)
	delete(m.publishing, n)
}

func (m *model) toggleStranger(t *rapid.T) {
	dataset := rapid.SampledFrom([]ctl.Text{"a", "b"}).Draw(t, "dataset")
	if j := m.strangers[dataset]; j != nil {
		j.Close()
		delete(m.strangers, dataset)
	} else {
		m.strangers[dataset] = m.hold("stranger", dataset)
	}
}

// collect takes what is ready, or only some of it, as a collector that dies does.
func (m *model) collect(t *rapid.T) {
	room := rapid.IntRange(0, 4).Draw(t, "room")
	_, _ = m.q.Collect(now(), wire.Wait, true, m.collector(t, room))
	m.paused = false
}

func (m *model) collector(t *rapid.T, room int) Collector {
	return func(batch []Delivery) (int, error) {
		for i, d := range batch {
			room--
			if room < 0 {
				return i, errors.New("the collector died")
			}
			report := d.Report()
			require.Equal(t, m.ends[report.Item] == wire.Failed, report.Error != "")
			m.collected = append(m.collected, report.Item)
		}
		return len(batch), nil
	}
}

func (m *model) clear(t *rapid.T) {
	if len(m.publishing) > 0 {
		t.Skip("a clear waits for them")
	}
	m.q.Clear(context.Background(), 0)
	for i := range m.datasets {
		if m.ends[i+1] == "" {
			m.ends[i+1] = wire.Cleared
		}
	}
}

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	config, status, jobs := m.q.config, m.q.Status(), m.jobsOf()
	want := wire.Counts{Running: len(m.running) + len(m.publishing)}
	for i, dataset := range m.datasets {
		switch n := i + 1; {
		case m.ends[n] == wire.Succeeded:
			want.Succeeded++
		case m.ends[n] == wire.Failed:
			want.Failed++
			require.Contains(t, m.failed, n)
		case m.ends[n] == wire.Cleared:
			want.Cleared++
		case m.running[n] != nil:
			require.True(t, dataset == "" || !jobs[n].Waiting(), "item %d runs without its dataset", n)
			continue
		case m.publishing[n] != nil:
		case jobs[n] != nil:
			want.Waiting++
			require.False(t, m.paused, "a paused queue is in nobody's way")
			require.True(t, jobs[n].Waiting() || len(m.running) == config.Workers, "item %d is granted, and a worker is idle", n)
			continue
		default:
			want.Queued++
			require.True(t, m.paused || len(m.running) == config.Workers, "item %d is queued, and a worker is idle", n)
		}
		require.Nil(t, jobs[i+1], "item %d has kept its job", i+1)
	}
	want.Uncollected = want.Succeeded + want.Failed - len(m.collected)
	require.Equal(t, want, status.Counts)
	require.Len(t, m.failed, want.Failed)
	require.LessOrEqual(t, len(m.running), config.Workers)

	// Items that hold the same dataset, or none, start once each and in order.
	for ; m.seen < len(m.started); m.seen++ {
		n := m.started[m.seen]
		require.False(t, m.paused, "item %d started in a pause", n)
		require.NotContains(t, m.started[:m.seen], n)
		for i, dataset := range m.datasets[:n-1] {
			require.True(t, dataset != m.datasets[n-1] || m.ends[i+1] != "" || slices.Contains(m.started, i+1), "item %d passed %d", n, i+1)
		}
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(m.collected))), len(m.collected), "an item was collected twice")
	require.True(t, !config.Ordered || slices.IsSorted(m.collected))
}

func TestTheQueueAgreesWithItsModel(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{world: newWorld(), ends: map[int]wire.State{}, publishing: map[int]chan worker.Result{}, strangers: map[ctl.Text]*fakeJob{}}
			m.q = New(wire.Config{Name: "q", Workers: rapid.IntRange(1, 3).Draw(t, "workers"), Ordered: rapid.Bool().Draw(t, "ordered")}, m.world, nil)
			defer func() {
				for _, result := range m.publishing {
					result <- worker.Result{}
				}
				stop(m.q)
			}()
			t.Repeat(map[string]func(*rapid.T){
				"": m.check, "add": m.add, "add another": m.add, "end": m.endTask, "publish": m.publish,
				"stranger": m.toggleStranger, "collect": m.collect, "clear": m.clear,
				"pause":  func(*rapid.T) { m.q.Pause(now()); m.paused = true },
				"resume": func(*rapid.T) { m.q.Resume(); m.paused = false },
				"wait":   func(*rapid.T) { time.Sleep(reviewInterval) },
				"close": func(t *rapid.T) {
					m.closed = m.closed || rapid.IntRange(0, 9).Draw(t, "really") == 9
					if m.closed {
						m.q.Close()
					}
				},
			})

			// Left alone, every item ends and is collected, and nothing stays behind.
			for _, j := range m.strangers {
				j.Close()
			}
			m.q.Resume()
			m.paused = false
			for m.check(t); len(m.ends) < len(m.datasets); m.check(t) {
				if len(m.publishing) > 0 {
					m.publish(t)
				} else {
					require.NotEmpty(t, m.running)
					m.endTask(t)
				}
			}
			_, err := m.q.Collect(context.Background(), wire.Sync, true, m.collector(t, len(m.datasets)))
			require.NoError(t, err)
			m.check(t)
			require.Zero(t, m.q.Status().Uncollected)
			require.Zero(t, m.workers)
		})
	})
}

func stop(q *Queue) {
	q.Close()
	q.Clear(context.Background(), 0)
	q.AwaitFinish(context.Background())
}
