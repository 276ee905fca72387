package sysplex

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// dialTimeout is how long a daemon that is joining waits for etcd to answer.
	dialTimeout = 5 * time.Second
	// leaveTimeout is how long one that is leaving does.
	leaveTimeout = 2 * time.Second
	// retryPause keeps a call that fails at once from being repeated at once.
	retryPause = 100 * time.Millisecond
)

// A client is a connection to etcd. Client is nil until connect succeeds.
type client struct {
	*clientv3.Client
	spec      clientv3.ConfigSpec
	options   []grpc.DialOption
	endpoints string
	// trouble is gRPC's account of the last timeout, such as a refused
	// connection or a bad certificate. etcd's client keeps only "deadline exceeded".
	trouble atomic.Pointer[string]
}

func newClient(spec clientv3.ConfigSpec, options []grpc.DialOption) *client {
	return &client{spec: spec, options: options, endpoints: strings.Join(spec.Endpoints, ",")}
}

// connect does nothing once it has succeeded.
func (c *client) connect() error {
	if c.Client != nil {
		return nil
	}
	spec := c.spec
	spec.DialTimeout = dialTimeout
	spec.KeepAliveTime, spec.KeepAliveTimeout = 10*time.Second, 3*time.Second // gRPC pings no faster
	config, err := clientv3.NewClientConfig(&spec, zap.NewNop())
	if err != nil {
		return fmt.Errorf("check --cacert, --cert and --key: %w", err)
	}
	config.Logger = zap.NewNop()
	// By default gRPC comes to wait two minutes between attempts to reconnect.
	reconnect := backoff.Config{BaseDelay: retryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	config.DialOptions = []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: dialTimeout}),
		grpc.WithChainUnaryInterceptor(c.noteTrouble),
	}
	config.DialOptions = append(config.DialOptions, c.options...)
	c.Client, err = clientv3.New(*config)
	if err != nil {
		return c.explain(err)
	}
	return nil
}

func (c *client) disconnect() {
	if c.Client != nil {
		_ = c.Close() // nothing more is to be said to etcd
	}
}

func (c *client) noteTrouble(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, opts...)
	if s := status.Convert(err); s.Code() == codes.DeadlineExceeded {
		trouble := strings.TrimPrefix(s.Message(), "latest balancer error: ")
		c.trouble.Store(&trouble)
	}
	return err
}

// explain describes the failure of a call.
func (c *client) explain(err error) error {
	if trouble := c.trouble.Load(); trouble != nil && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("cannot reach etcd at %s: %s", c.endpoints, *trouble)
	}
	return fmt.Errorf("etcd at %s: %w", c.endpoints, err)
}

// persist repeats an idempotent call until it succeeds, ctx ends or limit has
// passed. The first attempts are short, since a call that meets a frozen member
// or a dying leader is never answered.
func (c *client) persist(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	deadline := time.Now().Add(limit)
	for patience := min(limit/8, time.Second); ; patience = min(2*patience, limit) {
		attempt, cancel := context.WithTimeout(ctx, min(patience, time.Until(deadline)))
		err := call(attempt)
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Until(deadline) < 2*retryPause || errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrUserEmpty):
			return c.explain(err)
		}
		pause(ctx, retryPause)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
