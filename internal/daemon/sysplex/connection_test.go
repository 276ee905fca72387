package sysplex_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"dsfs/internal/daemon/sysplex/etcdtest"
)

// A tap sits on a host's streams to etcd. It counts them, and can drop watch events.
type tap struct {
	drop                              atomic.Bool
	dropped, renewalStreams, renewals atomic.Int32
}

func (p *tap) options() []grpc.DialOption {
	open := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if strings.HasSuffix(method, "/LeaseKeepAlive") {
			p.renewalStreams.Add(1)
		}
		stream, err := next(ctx, desc, conn, method, opts...)
		return tappedStream{stream, p}, err
	}
	return []grpc.DialOption{grpc.WithChainStreamInterceptor(open)}
}

type tappedStream struct {
	grpc.ClientStream
	*tap
}

func (s tappedStream) RecvMsg(message any) error {
	for {
		if err := s.ClientStream.RecvMsg(message); err != nil {
			return err
		}
		switch reply := message.(type) {
		case *pb.LeaseKeepAliveResponse:
			s.renewals.Add(1)
		case *pb.WatchResponse:
			if len(reply.Events) > 0 && s.drop.Load() {
				s.dropped.Add(1)
				continue
			}
		}
		return nil
	}
}

// joinTapped returns once the host's watch is running.
func joinTapped(t *testing.T, o options, etcd *etcdtest.Cluster, system string) (*host, *tap) {
	t.Helper()
	p := new(tap)
	o.dial = p.options()
	h := o.join(t, etcd, system)
	h.Release(h.hold(old("first")))
	return h, p
}

func TestDroppedAppendGrantsNothingTwice(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := join(t, etcd, "a")
	b, watch := joinTapped(t, options{}, etcd, "b")
	watch.drop.Store(true)
	held := a.hold(old("f"))
	eventually(t, "the event to be dropped", func() bool { return watch.dropped.Load() > 0 })
	watch.drop.Store(false)

	waiter := b.queue(old("f"))
	a.Release(held)
	require.True(t, granted(t, waiter))
}

// Only an append shows that an earlier one is missing.
func TestDroppedAppendIsNotHiddenByAnotherEvent(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := join(t, etcd, "a")
	b, watch := joinTapped(t, options{}, etcd, "b")
	watch.drop.Store(true)
	held := a.hold(old("f"))
	eventually(t, "the event to be dropped", func() bool { return watch.dropped.Load() > 0 })
	watch.drop.Store(false)
	join(t, etcd, "c")

	waiter := b.queue(old("f"))
	a.Release(held)
	require.True(t, granted(t, waiter))
}

func TestDroppedLastEventsAreNoticed(t *testing.T) {
	slow(t)
	t.Parallel()
	etcd := etcdtest.Options{}.Start(t)
	a := join(t, etcd, "a")
	b, watch := joinTapped(t, options{lease: 8 * time.Second}, etcd, "b")
	held := a.hold(old("f"))
	waiter := b.queue(old("f"))
	watch.drop.Store(true)

	a.Release(held)
	require.True(t, granted(t, waiter))
	a.Close()
	b.awaitStatus("members", "b")
	assert.Positive(t, watch.dropped.Load())
	assert.Equal(t, "0", b.status("leases_lost"))
}

// etcd's client logs in for each new stream.
func TestRenewalsShareAStream(t *testing.T) {
	slow(t)
	t.Parallel()
	_, streams := joinTapped(t, options{lease: 6 * time.Second}, etcdtest.Options{}.Start(t), "a")
	eventually(t, "six renewals", func() bool { return streams.renewals.Load() >= 6 })
	assert.LessOrEqual(t, streams.renewalStreams.Load(), int32(3), "only a slow renewal needs another")
}
