package sysplex_test

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex/etcdtest"
	"dsfs/internal/daemon/txn"
)

func TestLostLease(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := options{lease: shortLease}.join(t, etcd, "a"), join(t, etcd, "b")
	held, lease, err := a.try(old("f"))
	require.NoError(t, err)
	behindOwn, successor := a.queue(old("f")), b.queue(old("f"))
	local := a.hold([]enq.Claim{{Resource: enq.Resource{QName: "Q", RName: "r"}}})

	a.Cut()
	_, _, err = a.try(old("g"))
	require.ErrorIs(t, err, syscall.EIO)
	require.Error(t, lease.Err())
	require.False(t, granted(t, behindOwn))
	require.True(t, granted(t, successor))

	a.Mend()
	a.awaitStatus("lease", "held")
	require.Error(t, lease.Err())
	require.False(t, held.Held())
	require.True(t, local.Held())
	a.Release(held)
	a.queue(old("f"))
	a.hold(old("g"))
}

func TestDeadHostKeepsItsHoldsUntilItsJobsAreComplete(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	var attempts atomic.Int32
	var possible atomic.Bool
	journal := backing{recover: func(system string) error {
		if system == "a" && attempts.Add(1) > 0 && !possible.Load() {
			return txn.ErrUnfinished
		}
		return nil
	}}
	// The others wait a fifth of a host's lease before they complete its jobs.
	const lease = 10 * time.Second
	a, b := options{lease: lease}.join(t, etcd, "a"), options{lease: lease, backing: journal}.join(t, etcd, "b")
	a.hold(old("f"))
	successor := b.queue(old("f"))
	require.Zero(t, attempts.Load(), "a live host's jobs are its own")

	a.Close()
	eventually(t, "a second attempt", func() bool { return attempts.Load() > 1 })
	require.Equal(t, "a", b.status("recovering"))
	require.False(t, successor.Held())
	c := options{lease: lease, backing: journal}.join(t, etcd, "c")
	c.hold(old("g"))

	b.Close() // in mid-recovery
	successor = c.queue(old("f"))
	possible.Store(true)
	require.True(t, granted(t, successor))
	c.awaitStatus("recovering", "none")
	require.NotEqual(t, a.TokenPrefix(), join(t, etcd, "a").TokenPrefix())
}

func TestJournalOlderThanTheTableIsCompletedFirst(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	journal := backing{
		unfinished: func() []string { return []string{"gone"}[min(attempts.Load()/2, 1):] },
		recover: func(system string) error {
			if system == "gone" && attempts.Add(1) < 2 {
				return txn.ErrUnfinished
			}
			return nil
		},
	}
	options{backing: journal}.join(t, etcdtest.Options{}.Start(t), "a")
	require.EqualValues(t, 2, attempts.Load())
}

func TestRefusals(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := options{lease: 6 * time.Second}.join(t, etcd, "a")
	held := a.hold(old("f"))

	_, err := options{}.try(t, etcd, "a")
	require.ErrorContains(t, err, `system "a" is already a member`)
	_, err = options{backing: backing{directory: "other"}}.try(t, etcd, "b")
	require.ErrorContains(t, err, "serves another backing directory")
	_, err = options{lease: shortLease, backing: backing{recover: func(string) error { return txn.ErrUnfinished }}}.try(t, etcd, "c")
	require.ErrorIs(t, err, txn.ErrUnfinished)
	_, err = etcd.Client.Put(etcd.Context(), "/dsfs/test/identity", `{"protocol": 99}`)
	require.NoError(t, err)
	_, err = options{}.try(t, etcd, "d")
	require.ErrorContains(t, err, "run the same version")
	require.True(t, held.Held())
}

func TestFullEtcdBlocksNoOneForEver(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := options{lease: shortLease}.join(t, etcd, "a")
	status, err := etcd.Client.Status(etcd.Context(), etcd.Endpoints()[0])
	require.NoError(t, err)
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		request := &pb.AlarmRequest{Action: action, Alarm: pb.AlarmType_NOSPACE, MemberID: status.Leader}
		_, err := pb.NewMaintenanceClient(etcd.Client.ActiveConnection()).Alarm(etcd.Context(), request)
		require.NoError(t, err)
	}
	alarm(pb.AlarmRequest_ACTIVATE)
	require.EventuallyWithT(t, func(c *assert.CollectT) { // a slow etcd may first give a timeout
		_, _, err := a.try(old("f"))
		assert.ErrorIs(c, err, syscall.EIO)
		assert.ErrorContains(c, err, "database space exceeded")
	}, time.Minute, 100*time.Millisecond)
	alarm(pb.AlarmRequest_DEACTIVATE)
	a.awaitStatus("lease", "held")
	a.hold(old("f"))
}

func TestEmptiedEtcdIsNotRejoined(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := options{lease: shortLease}.join(t, etcd, "a")
	etcd.Members[0].Kill()
	etcd.Members[0].Wipe()
	etcd.Members[0].Start()
	a.awaitStatus("lease", "lost (etcd at "+a.Endpoints[0]+" has lost sysplex")
}

func TestOneEtcdMemberFailingCostsNoHold(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{Size: 3}.Start(t)
	o := options{lease: 30 * time.Second} // a leader that is frozen for longer may revoke it on waking
	a, b := o.join(t, etcd, "a"), o.join(t, etcd, "b")
	kept := a.hold(old("kept"))
	handOver := func() {
		held := a.hold(old("f"))
		waiter := b.queue(old("f"))
		a.Release(held)
		require.True(t, granted(t, waiter))
		b.Release(waiter)
	}
	leader := etcd.Leader()
	leader.Kill()
	handOver()
	leader.Start()
	leader = etcd.Leader()
	leader.Signal(syscall.SIGSTOP)
	handOver()
	leader.Signal(syscall.SIGCONT)
	handOver()
	require.True(t, kept.Held())
}

func TestLeaseThatEtcdEndsEarlyKeepsItsMargin(t *testing.T) {
	slow(t)
	t.Parallel()
	const lease = 10 * time.Second
	etcd := etcdtest.Options{}.Start(t)
	a := options{lease: lease}.join(t, etcd, "a")
	leases, err := etcd.Client.Leases(t.Context())
	require.NoError(t, err)
	require.Len(t, leases.Leases, 1)
	a.hold(old("f"))
	successor := options{lease: lease}.join(t, etcd, "b").queue(old("f"))

	a.Cut()
	revoked := time.Now()
	_, err = etcd.Client.Revoke(t.Context(), leases.Leases[0].ID)
	require.NoError(t, err)
	require.True(t, granted(t, successor))
	require.GreaterOrEqual(t, time.Since(revoked), lease/5)
}

// stalled returns a journal whose recoveries, once slow is set, report that they
// have begun and then wait for finish.
func stalled(slow *atomic.Bool) (journal backing, begun *atomic.Bool, finish func()) {
	begun, finished := new(atomic.Bool), make(chan struct{})
	journal.recover = func(string) error {
		if slow.Load() {
			begun.Store(true)
			<-finished
		}
		return nil
	}
	return journal, begun, sync.OnceFunc(func() { close(finished) })
}

func TestLateReleaseOfALostHoldDoesNotForestallRecovery(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	var slow atomic.Bool
	journal, begun, finish := stalled(&slow)
	defer finish()
	a := options{lease: shortLease, backing: journal}.join(t, etcd, "a")
	held := a.hold(old("f"))
	slow.Store(true)
	a.Cut()
	a.awaitStatus("lease", "lost")
	a.Mend()
	eventually(t, "a to recover its own jobs", begun.Load)

	a.Release(held)
	successor := join(t, etcd, "b").queue(old("f"))
	finish()
	require.True(t, granted(t, successor))
}

func TestNoOneJoinsWhileAnotherCompletesAJournalOlderThanTheTable(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	var unfinished atomic.Bool
	unfinished.Store(true)
	journal, begun, finish := stalled(&unfinished)
	var joining sync.WaitGroup
	defer joining.Wait()
	defer finish()
	joining.Go(func() {
		_, err := options{backing: journal}.try(t, etcd, "a")
		assert.NoError(t, err)
	})
	eventually(t, "a to recover its own jobs", begun.Load)

	var looks atomic.Int32
	options{backing: backing{unfinished: func() []string {
		if looks.Add(1) == 3 {
			unfinished.Store(false)
			finish()
		}
		return []string{"a"} // later a live job, which keeps no one out
	}}}.join(t, etcd, "b")
	require.False(t, unfinished.Load(), "b could grant what a is restoring")
}

func TestAnOlderSysplexIsUpgradedOnceItHasNoMember(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	older := join(t, etcd, "a")
	_, err := etcd.Client.Put(etcd.Context(), "/dsfs/test/identity", `{"protocol":1,"id":"`+older.TableID()+`"}`)
	require.NoError(t, err)
	_, err = options{}.try(t, etcd, "b")
	require.ErrorContains(t, err, "unmount it on every host")

	older.Close()
	b := join(t, etcd, "b")
	require.Equal(t, older.TableID(), b.TableID(), "the backing directory records it")
	b.hold(old("f"))
	join(t, etcd, "a").queue(old("f"))
}
