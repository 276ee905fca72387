package sysplex_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestFirstComeFirstServed(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := join(t, etcd, "a"), join(t, etcd, "b")
	reader := a.hold(shr("d/f"))
	writer := b.queue(old("d"))
	late := a.queue(shr("d/f"))
	b.hold(old("d2"))

	a.Release(reader)
	require.True(t, granted(t, writer))
	require.False(t, b.Withdraw(writer))
	require.False(t, late.Held())
	require.NoError(t, b.Rebind(writer, shr("d")))
	require.True(t, granted(t, late))

	cancelled := a.queue(old("d2"))
	awaitAgreement(t, a, b)
	require.NoError(t, b.Cancel(cancelled.Token()))
	require.False(t, granted(t, cancelled))
	require.ErrorIs(t, b.Cancel(late.Token()), syscall.EBUSY)
}

func TestSettleWaitsForAnotherHostsCloses(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := join(t, etcd, "a"), join(t, etcd, "b")
	closed := a.hold(old("f"))
	a.OnProbe(func() { a.Release(closed) })
	waiter := b.queue(old("f"))
	asked := time.Now()
	b.Settle(waiter)
	require.True(t, waiter.Held() || time.Since(asked) >= sysplex.ProbeTimeout, "it gives up only on a host that is slow")
	require.True(t, granted(t, waiter))

	refused := a.queue(old("f"))
	b.Cut()
	a.Settle(refused)
	require.True(t, a.Withdraw(refused))
}

func TestWritesToEtcd(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := join(t, etcd, "a")
	before := etcd.Revision()
	local := []enq.Claim{{Resource: enq.Resource{Scope: enq.System, QName: "Q", RName: "r"}}}
	a.Release(a.hold(local))
	require.Equal(t, before, etcd.Revision(), "a local enqueue")

	held := a.hold(old("f"))
	waiter := a.queue(old("f"))
	a.Relate(waiter, enq.Relations{})
	a.Release(held)
	require.True(t, waiter.Held())
	a.Release(waiter)
	require.Equal(t, before+4, etcd.Revision(), "two for each request, though one waited")

	_, _, err := a.try(append(local, old("f")...))
	require.ErrorIs(t, err, syscall.EINVAL)
}

func TestRequestLargerThanEtcdTakes(t *testing.T) {
	t.Parallel()
	slow(t)
	etcd := etcdtest.Options{}.Start(t)
	a, b := join(t, etcd, "a"), join(t, etcd, "b")
	names := make([]string, 10_000)
	for i := range names {
		names[i] = fmt.Sprint(strings.Repeat("n", 200), i)
	}
	job := a.hold(old(names...))
	b.queue(shr(names[len(names)-1]))
	c := join(t, etcd, "c")
	require.Len(t, c.Manager().Find(job.Token()).Claims(), len(names))
	last := c.queue(shr(names[0]))
	a.Release(job)
	require.True(t, granted(t, last))
}

func TestLostReplyIsHarmless(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := join(t, etcd, "a"), join(t, etcd, "b")
	before := etcd.Revision()
	a.Deafen()
	var held *enq.Enqueue
	var submitter sync.WaitGroup
	submitter.Go(func() { held, _, _ = a.try(old("f")) })
	eventually(t, "the commit", func() bool { return b.table() != "" })
	a.Mend()
	submitter.Wait()
	require.True(t, held.Held())
	require.Equal(t, before+1, etcd.Revision())
	a.Release(held)
	b.hold(old("f"))
}

// churn makes the log long enough to be trimmed.
func (h *host) churn() {
	for range 4 {
		h.Release(h.hold(old(strings.Repeat("x", 100<<10))))
	}
}

func TestCatchingUpAfterCompaction(t *testing.T) {
	t.Parallel()
	slow(t)
	for _, trimmed := range []bool{false, true} {
		t.Run(fmt.Sprint("trimmed=", trimmed), func(t *testing.T) {
			etcd := etcdtest.Options{}.Start(t)
			a, b := join(t, etcd, "a"), join(t, etcd, "b")
			kept, f, g := a.hold(old("kept")), b.hold(old("f")), b.hold(old("g"))
			first, second := a.queue(old("f")), a.queue(old("g"))

			a.Cut()
			b.Release(f)
			third := b.queue(old("g"))
			if trimmed {
				b.churn()
			}
			etcd.Compact()
			a.Mend()

			require.True(t, granted(t, first))
			awaitAgreement(t, a, b)
			require.True(t, kept.Held())
			b.Release(g)
			require.True(t, granted(t, second))
			require.False(t, third.Held())
			require.Equal(t, "0", a.status("leases_lost"))
		})
	}
}

func TestLogStaysShort(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	for _, system := range []string{"a", "b", "c"} {
		h := join(t, etcd, system)
		h.churn()
		h.Close()
	}
	reply, err := etcd.Client.Get(etcd.Context(), "/dsfs/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	require.NoError(t, err)
	require.Less(t, len(reply.Kvs), 8)
}

func TestJoinerNeedsNoOtherHost(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := join(t, etcd, "a")
	job := a.hold(shr("f"))
	a.queue(old("f"))
	inside := a.queue(shr("f"))
	a.Relate(inside, enq.Relations{Inside: []enq.Token{job.Token()}})
	a.Release(job) // which leaves a hold behind a waiter that came first
	a.churn()
	a.Cut()
	etcd.Compact()
	require.Equal(t, a.table(), join(t, etcd, "b").table())
}

// TestRandomHistories checks exclusion by its effect, while hosts join, miss
// parts of the log and find it compacted.
func TestRandomHistories(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	var inUse [3]atomic.Int32
	var stop atomic.Bool
	var grants atomic.Int64
	work := func(h *host, random *rand.Rand) {
		for !stop.Load() {
			i, mode := random.IntN(len(inUse)), enq.Mode(random.IntN(2))
			e, _, err := h.try(append(claims(mode, fmt.Sprint(i)), shr(strings.Repeat("x", 1+random.IntN(4000)))...))
			if err != nil {
				t.Error(err)
				return
			}
			if random.IntN(4) == 0 {
				h.Relate(e, enq.Relations{Inside: []enq.Token{"overtaking"}})
			}
			if random.IntN(4) > 0 || !h.Withdraw(e) {
				<-e.Done()
				weight := 1 + 1000*int32(mode)
				users := inUse[i].Add(weight)
				assert.True(t, e.Held() && (users == weight || users < 1000), "%d users of %d", users, i)
				time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
				inUse[i].Add(-weight)
				grants.Add(1)
			}
			h.Release(e)
		}
	}
	var hosts []*host
	var workers sync.WaitGroup
	random := rand.New(rand.NewPCG(1, 0))
	for i := range 5 {
		h := join(t, etcd, fmt.Sprint("h", i))
		hosts = append(hosts, h)
		for j := range uint64(3) {
			workers.Go(func() { work(h, rand.New(rand.NewPCG(uint64(i), j))) })
		}
		for range 2 {
			want := grants.Load() + 100
			eventually(t, "progress", func() bool { return grants.Load() > want })
			victim := hosts[random.IntN(len(hosts))]
			[]func(){victim.Cut, victim.Deafen}[random.IntN(2)]()
			hosts[0].Mend()
			if victim != hosts[0] {
				hosts[0].churn()
			}
			etcd.Compact()
			victim.Mend()
		}
	}
	stop.Store(true)
	workers.Wait()
	awaitAgreement(t, hosts...)
	require.Empty(t, hosts[0].table())
}
