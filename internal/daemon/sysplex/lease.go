package sysplex

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"
)

var errExpired = errors.New("etcd has ended the lease")

// A lease is a locks.Lease. It is trusted for four fifths of its length. The
// rest is for I/O under way to finish, and for clocks that run at different rates.
type lease struct {
	id  clientv3.LeaseID
	ttl time.Duration
	// ctx ends when the lease is lost, with the reason as its cause.
	ctx  context.Context
	lose context.CancelCauseFunc
	// renewed is the uptime at which the last renewal that a quorum confirmed was sent.
	renewed atomic.Int64
}

// uptime, unlike Go's monotonic clock, goes on while the host is suspended.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every Linux with openat2 has it
	return time.Duration(now.Nano())
}

// grant returns a lease that has yet to be bound.
func (c *client) grant(ctx context.Context, ttl time.Duration) (*lease, error) {
	l := &lease{}
	err := c.persist(ctx, dialTimeout, func(ctx context.Context) error {
		l.renewed.Store(int64(uptime()))
		granted, err := c.Grant(ctx, int64(ttl/time.Second))
		if err == nil {
			l.id, l.ttl = granted.ID, time.Duration(granted.TTL)*time.Second
		}
		return err
	})
	return l, err
}

// age is the most that can have passed of the lease's length.
func (l *lease) age() time.Duration { return uptime() - time.Duration(l.renewed.Load()) }

func (l *lease) trust() time.Duration { return l.ttl * 4 / 5 }

func (l *lease) margin() time.Duration { return l.ttl - l.trust() }

// Err reads the clock, so it is right in a daemon that has just been thawed.
func (l *lease) Err() error {
	if l.ctx.Err() == nil {
		if l.age() < l.trust() {
			return nil
		}
		l.lose(fmt.Errorf("the lease went %v without renewal by etcd", l.trust()))
	}
	return context.Cause(l.ctx)
}

func (l *lease) Done() <-chan struct{} { return l.ctx.Done() }

// extend records a renewal that was sent at an uptime. A lost lease stays lost.
func (l *lease) extend(sent time.Duration) {
	for l.Err() == nil {
		if last := l.renewed.Load(); last >= int64(sent) || l.renewed.CompareAndSwap(last, int64(sent)) {
			return
		}
	}
}

// revoke ends a lease that has been lost, to spare others the wait for it.
func (c *client) revoke(ctx context.Context, limit time.Duration, l *lease) error {
	return c.persist(ctx, limit, func(ctx context.Context) error {
		if _, err := c.Revoke(ctx, l.id); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
		return nil
	})
}
