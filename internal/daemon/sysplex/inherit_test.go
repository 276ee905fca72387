package sysplex_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"dsfs/enq"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// A mortal is system a, with a daemon that can die. From then on its calls do not reach etcd.
type mortal struct {
	*host
	etcd   *etcdtest.Cluster
	memory *handover.Memory
	dead   atomic.Bool
	// unsent has the first append that it made when dead.
	unsent chan *pb.TxnRequest
}

func joinMortal(t *testing.T, etcd *etcdtest.Cluster, o options) *mortal {
	t.Helper()
	m := &mortal{etcd: etcd, memory: handovertest.New(t), unsent: make(chan *pb.TxnRequest, 1)}
	intercept := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if !m.dead.Load() {
			return invoke(ctx, method, request, reply, conn, opts...)
		}
		if txn, ok := request.(*pb.TxnRequest); ok && len(txn.Compare) > 0 {
			select {
			case m.unsent <- txn:
			default:
			}
		}
		<-ctx.Done()
		return ctx.Err()
	}
	o.memory, o.dial = m.memory, []grpc.DialOption{grpc.WithChainUnaryInterceptor(intercept)}
	m.host = o.join(t, etcd, "a")
	t.Cleanup(func() { m.dead.Store(false) })
	return m
}

// successor returns one that has read the table.
func (m *mortal) successor() *host {
	m.t.Helper()
	m.dead.Store(true)
	next := options{memory: handovertest.Successor(m.t, m.memory), succeeds: true}.join(m.t, m.etcd, "a")
	next.made.Store(1000)
	return next
}

// dieSubmitting kills the daemon as it sends a request, and returns a function that delivers
// the append, and reports whether it committed.
func (m *mortal) dieSubmitting(claims []enq.Claim) (deliver func() bool) {
	m.dead.Store(true)
	go func() { _, _, _ = m.try(claims) }()
	eventually(m.t, "the append", func() bool { return len(m.unsent) > 0 })
	late := <-m.unsent
	return func() bool {
		reply, err := pb.NewKVClient(m.etcd.Client.ActiveConnection()).Txn(m.etcd.Context(), late)
		require.NoError(m.t, err)
		return reply.Succeeded
	}
}

func (h *host) inherit(token enq.Token, claims []enq.Claim, held bool) (*enq.Enqueue, locks.Lease) {
	h.t.Helper()
	e, lease, err := h.Inherit(enq.Request{Token: token, Claims: claims}, held)
	require.NoError(h.t, err)
	return e, lease
}

func TestSuccessorKeepsWhatItHasRecordsOf(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := joinMortal(t, etcd, options{}), join(t, etcd, "b")
	held, theirs := a.hold(old("f")), b.hold(old("g"))
	waiter, cancelled := a.queue(old("g")), a.queue(old("g"))
	a.hold(old("unrecorded"))
	behindHold, behindWaiter, behindUnrecorded := b.queue(old("f")), b.queue(old("g")), b.queue(old("unrecorded"))
	require.NoError(t, b.Cancel(cancelled.Token()))

	next := a.successor()
	assert.Equal(t, a.TokenPrefix(), next.TokenPrefix())
	held, lease := next.inherit(held.Token(), old("f"), true)
	require.NoError(t, lease.Err())
	waiter, _ = next.inherit(waiter.Token(), old("g"), false)
	cancelled, _ = next.inherit(cancelled.Token(), old("g"), false)
	assert.False(t, granted(t, cancelled))
	gone, lease := next.inherit("gone", old("h"), true)
	require.Error(t, lease.Err())
	assert.False(t, gone.Held())
	local := []enq.Claim{{Resource: enq.Resource{QName: "Q", RName: "r"}}}
	own, lease := next.inherit("local", local, true)
	assert.True(t, own.Held() && lease == locks.Forever)
	next.Continue()

	assert.True(t, granted(t, behindUnrecorded))
	b.Release(theirs)
	assert.True(t, granted(t, waiter))
	assert.False(t, behindHold.Held() || behindWaiter.Held())
	next.Release(held)
	assert.True(t, granted(t, behindHold))
	assert.Equal(t, "0", next.status("leases_lost"))
}

func TestLastDaemonsAppendCannotLandLate(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := joinMortal(t, etcd, options{})
	deliver := a.dieSubmitting(old("f"))
	next := a.successor()
	assert.False(t, deliver())
	next.Continue()
	next.hold(old("f"))
}

func TestHalfSentMessageOfTheLastDaemonIsVoid(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := joinMortal(t, etcd, options{}), join(t, etcd, "b")
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint(i, strings.Repeat("n", 3000)))
	}
	require.True(t, a.dieSubmitting(old(names...))())
	next := a.successor()
	next.Continue()
	next.hold(old(names[0]))
	awaitAgreement(t, next, b, join(t, etcd, "c"))
	assert.Equal(t, "0", b.status("leases_lost"))
}

func TestSuccessorFencesHoldsOfALeaseThatEndedInThePause(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a, b := joinMortal(t, etcd, options{lease: shortLease}), join(t, etcd, "b")
	held := a.hold(old("f"))
	memory := handovertest.Successor(t, a.memory)
	a.Cut()
	require.True(t, granted(t, b.queue(old("f"))))
	a.dead.Store(true)

	next := options{memory: memory, succeeds: true}.join(t, etcd, "a")
	_, lease := next.inherit(held.Token(), old("f"), true)
	require.Error(t, lease.Err())
	next.Continue()
	next.awaitStatus("lease", "held")
	assert.Equal(t, "1", next.status("leases_lost"))
	assert.Equal(t, a.TokenPrefix(), next.TokenPrefix())
}

// The daemon dies before and after each change to its record, from a loss to the next lease.
func TestSuccessorTrustsOnlyALeaseThatIsReady(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	var mu sync.Mutex
	var steps []*handover.Memory
	var watching atomic.Bool
	memory := handovertest.New(t)
	memory.OnStep = func() {
		mu.Lock()
		defer mu.Unlock()
		if watching.Load() {
			steps = append(steps, handovertest.Successor(t, memory))
		}
	}
	a := options{lease: shortLease, memory: memory}.join(t, etcd, "a")
	held := a.hold(old("f"))
	watching.Store(true)
	a.Cut()
	a.awaitStatus("lease", "lost")
	a.Mend()
	a.awaitStatus("lease", "held")
	a.Cut()
	watching.Store(false)

	mu.Lock()
	defer mu.Unlock()
	require.GreaterOrEqual(t, len(steps), 6)
	for i, step := range steps {
		next := options{memory: step, succeeds: true}.join(t, etcd, "a")
		_, lease := next.inherit(held.Token(), old("f"), true)
		assert.Error(t, lease.Err(), "step %d", i)
	}
}
