package locks

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/waitgraph"
)

func (f *fixture) job(name string, mode enq.Mode) Request {
	r := f.request(name, mode)
	r.Kind = Job
	return r
}

// waitFor returns how long a request waits, and releases it.
func (f *fixture) waitFor(r Request) time.Duration {
	f.t.Helper()
	start := time.Now()
	h, err := f.Obtain(patient, r)
	require.NoError(f.t, err)
	h.Release()
	return time.Since(start).Truncate(time.Second / 2)
}

func TestWaiterForADirectoryHoldsUpNewcomersLongerEachTime(t *testing.T) {
	onFakeClock(t, func(f *fixture) {
		straggler := f.open(f.request("d/upload", old))
		backup := f.queue(f.job("d", shr))
		for _, holdUp := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
			assert.Equal(f.t, holdUp, f.waitFor(f.request("d/other", old)))
			time.Sleep(time.Minute)
			assert.Zero(f.t, f.waitFor(f.request("d/other", old)), "no one is held up for a stalled holder")
			next := f.open(f.request("d/"+holdUp.String(), old))
			straggler.Release()
			straggler = next
		}
		newcomer := f.queue(f.request("d/other", old))
		straggler.Release()
		require.NoError(f.t, backup.Wait(patient))
		assert.False(f.t, newcomer.entry.Held())
	})
}

func TestNewcomerToAFileThatTheJobNamesKeepsItsPlace(t *testing.T) {
	onFakeClock(t, func(f *fixture) {
		f.open(f.request("d/upload", old))
		job := f.job("d", shr)
		job.Claims = f.Claims(job.Claims, File{Name: "d/index"}, old)
		f.queue(job)
		assert.ErrorIs(f.t, f.queue(f.request("d/index", shr)).Wait(patient), syscall.EINTR)
	})
}

func TestSecondReadPassesAWriterEvenIfItMayNotWait(t *testing.T) {
	f := newFixture(t, nil)
	f.open(f.ownRequest(shr))
	defer f.queue(f.request("f", old)).Release()
	assert.False(t, f.busy(f.ownRequest(shr)))
	assert.True(t, f.busy(f.request("f", shr)), "a stranger")
}

func TestRemovalPassesAReaderOnceThatOnlyMapsTheFile(t *testing.T) {
	onFakeClock(t, func(f *fixture) {
		reader, r := f.open(f.request("f", shr)), f.request("f", old)
		r.Kind, r.Effect = FileCall, MovesName
		removal := f.queue(r)
		reader.Runs()
		assert.NoError(f.t, removal.Wait(patient))
	})
}

func TestFilesThatWereExemptAreHeldTogether(t *testing.T) {
	f := newFixture(t, nil)
	first := f.open(f.request("f", old))
	f.SetRules(rules.NewSet(rules.Rule{Kind: rules.Exempt, Glob: "f"}))
	assert.True(t, first.Exempted())
	var holds []*Hold
	f.OnUnexempt(func() {
		for range 2 {
			h, err := f.HoldOpenFile(f.request("f", old))
			require.NoError(t, err)
			holds = append(holds, h)
		}
	})
	f.SetRules(rules.NewSet())
	require.Len(t, holds, 2)
	holds[0].Release()
	assert.True(t, f.busy(f.request("f", shr)))
}

type sized int64

func (s sized) Size() (int64, error) { return int64(s), nil }

func TestWhoMayJoinAHolderThatLacksAThread(t *testing.T) {
	const write, appending = syscall.O_WRONLY, syscall.O_WRONLY | syscall.O_APPEND
	for name, c := range map[string]struct {
		holder, waiter int
		size           sized
		want           bool
	}{
		"a reader":                    {write, syscall.O_RDONLY, 0, false},
		"an updater":                  {appending, syscall.O_RDWR | syscall.O_APPEND, 0, false},
		"a writer, before any write":  {write, write, 0, true},
		"a writer, in mid-file":       {write, write, 1, false},
		"an appender, beside a write": {write, appending, 1, false},
		"two appenders":               {appending, appending, 1, true},
	} {
		f := newFixture(t, nil)
		holder := f.open(f.request("f", old))
		holder.Opened(1, c.holder)
		holder.Watch(c.size)
		waiter := &Hold{s: f.Service, request: Request{Flags: c.waiter}}
		assert.Equal(t, c.want, waiter.losesNothingBeside([]*waitgraph.Request{&holder.node}), name)
	}
}
