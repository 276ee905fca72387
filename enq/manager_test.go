package enq

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newManager returns a manager that must be empty when the test ends, and a
// context with the test's deadline.
func newManager(t *testing.T) (*Manager, context.Context) {
	t.Helper()
	m := new(Manager)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(func() {
		cancel()
		requireEmpty(t, m)
	})
	return m, ctx
}

func dataset(name string, mode Mode) Request {
	return Request{Claims: []Claim{{Resource: Resource{QName: DatasetQName, RName: name}, Mode: mode}}}
}

func submit(t *testing.T, m *Manager, r Request) *Enqueue {
	t.Helper()
	e, err := m.Submit(r)
	require.NoError(t, err)
	t.Cleanup(e.Release)
	return e
}

func awaitRows(t *testing.T, m *Manager, n int) {
	t.Helper()
	require.Eventually(t, func() bool { return len(m.Snapshot().Rows) == n }, 30*time.Second, time.Millisecond)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	m, _ := newManager(t)
	for want, r := range map[string]Resource{
		"qname has 9 bytes":   {QName: "NINEBYTES", RName: "r"},
		"qname has 0 bytes":   {RName: "r"},
		"rname has 0 bytes":   {QName: "Q"},
		"rname has 256 bytes": {QName: "Q", RName: strings.Repeat("r", 256)},
		`"/abs" is not`:       {QName: DatasetQName, RName: "/abs"},
		`"../up" is not`:      {QName: DatasetQName, RName: "../up"},
		"unknown scope":       {Scope: 9, QName: "Q", RName: "r"},
	} {
		_, err := m.Submit(Request{Claims: append(dataset("ok", Shared).Claims, Claim{Resource: r})})
		require.ErrorIs(t, err, ErrInvalid)
		require.ErrorContains(t, err, want)
	}
}

func TestTokensAreUnique(t *testing.T) {
	m, _ := newManager(t)
	chosen := submit(t, m, Request{Token: "2"})
	_, err := m.Submit(Request{Token: "2"})
	require.ErrorIs(t, err, ErrInvalid)
	require.NotEqual(t, chosen.Token(), submit(t, m, Request{}).Token())
	require.Same(t, chosen, m.Find("2"))
}

func TestTimeoutLetsTheQueueMoveUp(t *testing.T) {
	m, ctx := newManager(t)
	submit(t, m, dataset("f", Shared))
	ctx, cancel := context.WithCancelCause(ctx)
	failed := make(chan error)
	go func() {
		_, err := m.Obtain(ctx, dataset("f", Exclusive))
		failed <- err
	}()
	awaitRows(t, m, 2)
	reader := submit(t, m, dataset("f", Shared))
	require.False(t, reader.Held())
	cancel(context.DeadlineExceeded)
	require.ErrorIs(t, <-failed, context.DeadlineExceeded)
	require.True(t, reader.Held())
}

func TestSecondUpgraderIsTheVictim(t *testing.T) {
	m, ctx := newManager(t)
	first, second := submit(t, m, dataset("f", Shared)), submit(t, m, dataset("f", Shared))
	writer := submit(t, m, dataset("f", Exclusive))
	upgraded := make(chan error)
	go func() { upgraded <- first.Upgrade(ctx) }()
	awaitRows(t, m, 4)
	require.ErrorIs(t, second.Upgrade(ctx), ErrDeadlock)
	require.True(t, second.Held())
	second.Release()
	require.NoError(t, <-upgraded)
	require.Equal(t, Exclusive, first.Claims()[0].Mode)
	require.False(t, writer.Held())
}

func TestConcurrentJobsExcludeEachOther(t *testing.T) {
	m, ctx := newManager(t)
	var counters [5]int // the race detector checks that the holds guard these
	var wg sync.WaitGroup
	const jobs, runs = 16, 300
	for job := range jobs {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(job)))
			for range runs {
				two := random.Perm(len(counters))[:2]
				claims := slices.Concat(dataset(strconv.Itoa(two[0]), Exclusive).Claims, dataset(strconv.Itoa(two[1]), Shared).Claims)
				e, err := m.Obtain(ctx, Request{Claims: claims})
				if err != nil {
					t.Error(err)
					return
				}
				counters[two[0]]++
				assert.Less(t, counters[two[1]], jobs*runs)
				e.Release()
			}
		})
	}
	wg.Wait()
	require.Equal(t, jobs*runs, counters[0]+counters[1]+counters[2]+counters[3]+counters[4])
}

func pinning(r Request, hold *Enqueue) Request {
	r.Pins = []Pin{{hold.Token(), true}}
	return r
}

func TestSecondReadPassesAWriterThatWaitsForTheFirst(t *testing.T) {
	m, ctx := newManager(t)
	first := submit(t, m, dataset("f", Shared))
	writer := submit(t, m, dataset("f", Exclusive))
	second, err := m.Obtain(ctx, pinning(dataset("f", Shared), first))
	require.NoError(t, err)
	second.Release()
	require.False(t, writer.Held())
}

func TestCycleClosedByAnotherIsSolvedByReordering(t *testing.T) {
	m, ctx := newManager(t)
	f, g := submit(t, m, dataset("f", Shared)), submit(t, m, dataset("g", Exclusive))
	submit(t, m, dataset("f", Exclusive))
	reader := submit(t, m, pinning(dataset("f", Shared), g))
	go func() {
		<-reader.Done()
		g.Release()
	}()
	closer, err := m.Obtain(ctx, pinning(dataset("g", Shared), f))
	require.NoError(t, err)
	closer.Release()
	require.True(t, reader.Held())
}
