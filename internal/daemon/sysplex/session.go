package sysplex

import (
	"context"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex/replica"
)

// A session is a member's life under one lease.
type session struct {
	*Member
	lease   *lease
	workers sync.WaitGroup
	// queued wakes the writer, and changed the executor. stalled restarts the watch.
	queued, changed, stalled signal
	// appended belongs to the writer, and is the version of the cursor.
	appended int64

	// mu is never held during I/O: see the package comment.
	mu      sync.Mutex
	replica *replica.Replica
	members map[string]membership
	// applied is the revision that replica and members have reached. advanced
	// is closed and replaced as it grows.
	applied  int64
	advanced chan struct{}
	// appends is the version of the append counter as last seen. logged is a revision
	// up to which no append is missing. It lags behind applied, since any other
	// event may come after an append that the watch has dropped.
	appends, logged int64
	// expected is what the watch should have shown by the next renewal.
	expected summary
	backlog  backlog
	next     *batch
	// probes has those that await an answer.
	probes map[probe]chan struct{}
	// ready is set once requests may be submitted.
	ready bool
	// unclaimed has the last daemon's requests that no record has named. It is nil but in a takeover.
	unclaimed map[enq.Token]bool
}

// A signal wakes one goroutine, and never blocks its sender.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (m *Member) newSession(l *lease) *session {
	return &session{
		Member: m, lease: l, replica: replica.New(&m.manager), advanced: make(chan struct{}), appended: 1,
		probes: map[probe]chan struct{}{},
		queued: make(signal, 1), changed: make(signal, 1), stalled: make(signal, 1),
	}
}

// begin takes a new lease, and claims this system's name under it.
func (m *Member) begin() (*session, error) {
	l, err := m.etcd.grant(m.ctx, m.config.Lease)
	if err != nil {
		return nil, err
	}
	m.bind(l)
	m.keep(func(r *leaseRecord) {
		r.Lease, r.TTL, r.Renewed, r.Ready, r.Lost = l.id, l.ttl, time.Duration(l.renewed.Load()), false, ""
	})
	s := m.newSession(l)
	s.workers.Go(s.keepLease)
	cursor := m.keys.cursor(l.id)
	_, err = s.txn(clientv3.Compare(clientv3.Version(cursor), "=", 0), clientv3.OpPut(cursor, "", clientv3.WithLease(l.id)))
	if err == nil {
		err = s.claimOwnName()
	}
	if err != nil {
		s.leave(err)
		return nil, err
	}
	return s, nil
}

// start reads the table, and returns once requests may be submitted.
func (s *session) start() error {
	if err := s.announce(false); err != nil {
		return err
	}
	log, err := s.load()
	if err != nil {
		return err
	}
	if err := s.checkDirectory(); err != nil {
		return err
	}
	recovered := make(chan struct{})
	s.replicate(log)
	s.workers.Go(func() {
		s.execute(true, sync.OnceFunc(func() {
			_ = s.announce(true) // or else the lease is lost
			close(recovered)
		}))
	})
	select {
	case <-recovered:
		s.keep(func(r *leaseRecord) {
			r.Protocol, r.TableID, r.JoinedAt, r.Losses, r.Ready = s.id.Protocol, s.id.ID, s.joinedAt, s.losses.Load(), true
		})
	case <-s.lease.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = true
	return s.lease.Err()
}

// replicate starts to follow the log, and to append to it.
func (s *session) replicate(log assembler) {
	s.workers.Go(func() { s.lease.lose(s.follow(log)) })
	s.workers.Go(func() { s.lease.lose(s.write()) })
}

// end gives up the lease if it is not yet lost, fails the waiters and empties
// the table of all that is global.
func (s *session) end(reason error) {
	s.lease.lose(reason)
	s.mu.Lock()
	s.replica.Restore(nil)
	s.mu.Unlock()
	s.workers.Wait()
}

// leave ends a session that has no I/O under way.
func (s *session) leave(reason error) {
	s.end(reason)
	if s.etcd.Client != nil {
		_ = s.etcd.revoke(context.Background(), leaveTimeout, s.lease) // or else it expires
	}
}

// call persists with a call for as long as the lease lasts. If etcd renews the
// lease but refuses the call, as it does when full, the lease is given up.
func (s *session) call(call func(context.Context) error) error {
	err := s.etcd.persist(s.lease.ctx, 2*s.lease.ttl, call)
	if err != nil {
		s.lease.lose(err)
	}
	return err
}

// txn applies ops if a comparison holds, and otherwise reads the key compared.
func (s *session) txn(compare clientv3.Cmp, ops ...clientv3.Op) (reply *clientv3.TxnResponse, err error) {
	err = s.call(func(ctx context.Context) error {
		reply, err = s.etcd.Txn(ctx).If(compare).Then(ops...).Else(clientv3.OpGet(string(compare.KeyBytes()))).Commit()
		return err
	})
	return reply, err
}

func (s *session) get(key string, opts ...clientv3.OpOption) (reply *clientv3.GetResponse, err error) {
	err = s.call(func(ctx context.Context) error {
		reply, err = s.etcd.Get(ctx, key, opts...)
		return err
	})
	return reply, err
}

func unreadable(key []byte, err error) error {
	return fmt.Errorf("cannot read the key %q in etcd, which only dsfs may write: %w", key, err)
}
