package locks

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

const shr, old = enq.Shared, enq.Exclusive

// A fixture is a service on a mount that has no files.
type fixture struct {
	*Service
	t       *testing.T
	mu      sync.Mutex
	reports []Report
}

func (*fixture) Device() uint64       { return 0 }
func (*fixture) Settle()              {}
func (*fixture) SettleFiles([]uint64) {}

func newFixture(t *testing.T, table Table) *fixture {
	t.Helper()
	return newFixtureIn(t, table, nil)
}

// newFixtureIn returns a fixture that keeps its records in memory, for a successor.
func newFixtureIn(t *testing.T, table Table, memory *handover.Memory) *fixture {
	t.Helper()
	f := &fixture{t: t}
	f.Service = New(Options{
		Table: table, Memory: memory, Log: slog.New(slog.DiscardHandler),
		MaySee: func(vfile.Caller) func(string) bool { return func(string) bool { return true } },
		Observe: func(r Report) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.reports = append(f.reports, r)
		},
	})
	f.Attach(f)
	return f
}

// onFakeClock runs a test whose sleeps take no time.
func onFakeClock(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, nil)
		defer time.Sleep(2 * longWait) // for the timers to run out
		defer f.Stop()
		test(f)
	})
}

// request is an open by a process that cannot be identified, and so is inside nothing.
func (f *fixture) request(name string, mode enq.Mode) Request {
	return Request{Claims: f.Claims(nil, File{Name: name}, mode), Writes: mode == old}
}

// ownRequest is an open of f by the test's own process.
func (f *fixture) ownRequest(mode enq.Mode) Request {
	r := f.request("f", mode)
	r.Party = f.Describe(vfile.Caller{TID: os.Getpid()})
	return r
}

// open returns the hold of an open file.
func (f *fixture) open(r Request) *Hold {
	f.t.Helper()
	h, err := f.Submit(r)
	require.NoError(f.t, err)
	require.False(f.t, h.Waiting())
	h.Opened(1, syscall.O_RDONLY)
	return h
}

func (f *fixture) queue(r Request) *Hold {
	f.t.Helper()
	h, err := f.Submit(r)
	require.NoError(f.t, err)
	require.True(f.t, h.Waiting())
	return h
}

func (f *fixture) busy(r Request) bool {
	r.Policy.NoWait = true
	h, err := f.Submit(r)
	if err == nil {
		h.Release()
	}
	return errors.Is(err, syscall.EAGAIN)
}

// patience is a Waiter that gives up after that long.
type patience time.Duration

const patient = patience(time.Minute)

func (p patience) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-time.After(time.Duration(p)):
		return syscall.EINTR
	}
}

func TestHowAWaitEnds(t *testing.T) {
	rule := func(glob string) *rules.Set { return rules.NewSet(rules.Rule{Kind: rules.Exempt, Glob: glob}) }
	set := func(s rules.Settings) func(*fixture, *Hold, *Hold) {
		return func(f *fixture, _, _ *Hold) { f.SetSettings(s) }
	}
	for name, c := range map[string]struct {
		act func(f *fixture, holder, waiter *Hold)
		// open is the result for an open, and named that for an enqueue through .ctl.
		open, named error
	}{
		"release":      {func(_ *fixture, holder, _ *Hold) { holder.Release() }, nil, nil},
		"cancel":       {func(f *fixture, _, w *Hold) { _ = f.Cancel(vfile.Caller{}, w.Token()) }, syscall.ECANCELED, syscall.ECANCELED},
		"other's":      {func(f *fixture, _, w *Hold) { _ = f.Cancel(vfile.Caller{UID: 7}, w.Token()) }, syscall.EINTR, syscall.EINTR},
		"stop":         {func(f *fixture, _, _ *Hold) { f.Stop() }, syscall.ENOTCONN, syscall.ENOTCONN},
		"new timeout":  {set(rules.Settings{WaitTimeout: time.Second}), syscall.EAGAIN, syscall.EAGAIN},
		"long timeout": {set(rules.Settings{WaitTimeout: time.Hour}), syscall.EINTR, syscall.EINTR},
		"fail":         {set(rules.Settings{OnContention: rules.ContentionFail}), syscall.EAGAIN, syscall.EAGAIN},
		"observe":      {set(rules.Settings{OnContention: rules.ContentionObserve}), nil, syscall.EINTR},
		"exempt":       {func(f *fixture, _, _ *Hold) { f.SetRules(rule("f")) }, nil, syscall.EINTR},
		"other exempt": {func(f *fixture, _, _ *Hold) { f.SetRules(rule("g")) }, syscall.EINTR, syscall.EINTR},
	} {
		t.Run(name, func(t *testing.T) {
			for named, want := range map[bool]error{false: c.open, true: c.named} {
				onFakeClock(t, func(f *fixture) {
					held, wanted := f.request("f", old), f.request("f", shr)
					held.Named, wanted.Named = named, named
					holder := f.open(held)
					waiter := f.queue(wanted)
					c.act(f, holder, waiter)
					assert.ErrorIs(f.t, waiter.Wait(patient), want, "named: %v", named)
				})
			}
		})
	}
}

func TestLongWaitIsLoggedOnceWithItsBlockerAndAdvice(t *testing.T) {
	onFakeClock(t, func(f *fixture) {
		log := new(lockedBuffer)
		f.opts.Log = slog.New(slog.NewTextHandler(log, nil))
		f.opts.Advise = func(_, holder ctl.Lock) string { return "end token " + holder.Token }
		f.open(f.request("ledger", old))
		f.queue(f.request("ledger", shr))
		time.Sleep(longWait - time.Second)
		assert.Empty(f.t, log.String())
		time.Sleep(3 * longWait)
		assert.Regexp(f.t, `^[^\n]*long wait[^\n]*ledger is busy: held OLD[^\n]*end token 1"\n$`, log.String())
	})
}

type lockedBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

func TestOnlyWaitsOfASecondAreReported(t *testing.T) {
	onFakeClock(t, func(f *fixture) {
		for _, wait := range []time.Duration{900 * time.Millisecond, 3 * time.Second} {
			holder := f.open(f.request("f", old))
			waiter := f.queue(f.request("f", shr))
			time.Sleep(wait)
			holder.Release()
			require.NoError(f.t, waiter.Wait(patient))
			waiter.Release()
		}
		require.Len(f.t, f.reports, 1)
		assert.Equal(f.t, 3*time.Second, f.reports[0].Waited)
		assert.Equal(f.t, "OLD", f.reports[0].Blockers[0].Mode, "the blocker is named though it has gone")
	})
}

func TestTwoUpgradesHaveOneVictim(t *testing.T) {
	f := newFixture(t, nil)
	for range 200 {
		results := make(chan error)
		for _, h := range []*Hold{f.open(f.request("f", shr)), f.open(f.request("f", shr))} {
			go func() {
				err := h.Become(patient, f.request("f", old).Claims)
				h.Release()
				results <- err
			}()
		}
		first, second := <-results, <-results
		require.NotEqual(t, first == nil, second == nil)
		require.ErrorIs(t, errors.Join(first, second), syscall.EDEADLK)
	}
}

func TestHoldFollowsItsFile(t *testing.T) {
	f := newFixture(t, nil)
	f.open(f.request("d/a", old))
	f.Renamed("d", "e", false)
	assert.False(t, f.busy(f.request("d/a", shr)))
	assert.True(t, f.busy(f.request("e/a", shr)))

	link := Request{Claims: f.Claims(nil, File{Name: "link", Inode: 1}, shr)}
	assert.False(t, f.busy(link))
	f.Linked(File{Name: "e/a", Inode: 1})
	assert.True(t, f.busy(link))
}

func TestWhoEntersAPrivateFile(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fixture, *Hold)
		waits  bool
	}{
		"its maker":      {func(*fixture, *Hold) {}, false},
		"after a rename": {func(f *fixture, _ *Hold) { f.Renamed("f", "g", false); f.Renamed("g", "f", false) }, true},
		"once closed":    {func(_ *fixture, h *Hold) { h.Closing() }, true},
		"if set to wait": {func(f *fixture, _ *Hold) { f.SetSettings(rules.Settings{SelfWait: rules.SelfWaitWait}) }, true},
	} {
		f := newFixture(t, nil)
		create := f.ownRequest(old)
		create.Private = true
		c.change(f, f.open(create))
		assert.Equal(t, c.waits, f.busy(f.ownRequest(shr)), name)
		assert.True(t, f.busy(f.request("f", shr)), "a stranger")
	}
}

func TestUndescribedCallIsDescribedWhenShownOrContended(t *testing.T) {
	f := newFixture(t, nil)
	r := f.request("f", old)
	r.Kind, r.Party = FileCall, Party{Caller: vfile.Caller{TID: os.Getpid()}}
	holder, err := f.Submit(r)
	require.NoError(t, err)
	assert.Zero(t, holder.request.Party.Process())
	waiter := f.queue(r)
	defer waiter.Release()
	assert.Equal(t, os.Getpid(), waiter.request.Party.Process().PID)
	rows := f.viewAsRoot().Locks()
	require.Len(t, rows, 2)
	assert.Equal(t, os.Getpid(), rows[0].PID)
	assert.Contains(t, rows[0].Command, "locks.test")
}

func TestOnlyAJobsEndHasAnExitStatus(t *testing.T) {
	f := newFixture(t, nil)
	h := f.open(f.request("f", old))
	events := f.Subscribe()
	defer events.Close()
	for _, event := range []Event{EventJobStart, EventUndone, EventJobEnd} {
		h.Announce(event, "", 0)
		notices := events.Take()
		require.Len(t, notices, 1)
		assert.Equal(t, event == EventJobEnd, notices[0].Exit != nil, event)
	}
}

func TestOnlyTheUserWithTooManyEnqueuesIsRefused(t *testing.T) {
	f := newFixture(t, nil)
	f.usage[0] = maxPerUser - 1
	last := f.open(f.request("f", shr))
	r := f.request("f", shr)
	_, err := f.Submit(r)
	require.ErrorIs(t, err, syscall.ENOLCK)
	other := r
	other.Party.UID = 7
	f.open(other)
	last.Release()
	f.open(r)
}

// leasedTable grants under a lease that a test can end.
type leasedTable struct {
	Table
	lease Lease
}

func (t *leasedTable) Submit(r enq.Request) (*enq.Enqueue, Lease, error) {
	e, _, err := t.Table.Submit(r)
	return e, t.lease, err
}

func TestGrantUnderALostLeaseFails(t *testing.T) {
	lease, lose := context.WithCancel(t.Context())
	f := newFixture(t, &leasedTable{NewLocalTable(), lease})
	holder := f.open(f.request("f", old))
	waiter := f.queue(f.request("f", old))
	lose()
	require.ErrorIs(t, holder.Check(), syscall.EIO)
	holder.Release()
	assert.ErrorIs(t, waiter.Wait(patient), syscall.EIO)
}

// Waits are granted, refused, timed out, interrupted and cancelled all at once.
func TestRacingRequestsExcludeEachOtherAndLeaveNothing(t *testing.T) {
	f := newFixture(t, nil)
	events := f.Subscribe()
	defer events.Close()
	const writer = 1 << 16
	var users, grants atomic.Int32
	var group sync.WaitGroup
	for seed := range uint64(8) {
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1964))
			for range 300 {
				r, weight := f.request("f", shr), int32(1)
				if random.IntN(2) == 0 {
					r, weight = f.request("f", old), writer
				}
				r.Policy = []Policy{{}, {NoWait: true}, {Timeout: 100 * time.Microsecond}}[random.IntN(3)]
				if waiters := f.waiters(); len(waiters) > 0 && random.IntN(8) == 0 {
					_ = f.Cancel(vfile.Caller{}, waiters[0].Token())
					f.SetSettings(rules.Settings{})
				}
				h, err := f.Obtain([]patience{patient, 0}[random.IntN(2)], r)
				if err != nil {
					continue
				}
				grants.Add(1)
				h.Opened(1, syscall.O_RDONLY)
				now := users.Add(weight)
				assert.LessOrEqual(t, now, int32(writer), "a writer has company")
				time.Sleep(time.Microsecond)
				users.Add(-weight)
				h.Release()
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, grants.Load(), f.metrics.Grants.Load())
	assert.Positive(t, f.metrics.Waits.Load())
	assert.Zero(t, f.metrics.Holds.Load()+f.metrics.Waiters.Load())
	assert.Empty(t, f.table.Manager().Snapshot().Rows)
	f.Service.mu.Lock()
	defer f.Service.mu.Unlock()
	assert.Zero(t, len(f.holds)+len(f.waiting)+len(f.usage)+len(f.watcher.queues))
}
