package sysplex

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"dsfs/enq"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/sysplex/replica"
	"dsfs/internal/daemon/txn"
)

// A successor calls Join, Resume, Inherit for each request, and Continue. Trouble with etcd
// fails none of them: it costs the lease, as it would have cost the last daemon.

var errLostEarlier = errors.New("they were held under an earlier lease")

// adopt makes the last daemon's lease the member's, without a word to etcd.
func (m *Member) adopt(last handover.Inherited[leaseRecord]) error {
	r := last.Value
	if r.Protocol != protocol {
		return fmt.Errorf("sysplex %q uses protocol %d and this dsfs uses %d; unmount it on every host, and then mount again", m.config.Name, r.Protocol, protocol)
	}
	m.id, m.joinedAt, m.kept.record, m.kept.value = identity{r.Protocol, r.TableID}, r.JoinedAt, last.Record, r
	m.losses.Store(r.Losses)
	m.earlier = earlierLease()
	l := &lease{id: r.Lease, ttl: r.TTL}
	l.renewed.Store(int64(r.Renewed))
	m.bind(l)
	switch {
	case r.Lost != "":
		l.lose(errors.New(r.Lost))
	case !r.Ready:
		l.lose(errors.New("the daemon was replaced while it was joining again"))
	}
	s := m.newSession(l)
	s.unclaimed = map[enq.Token]bool{}
	m.current.Store(s)
	return nil
}

// Resume is Start for a successor. It returns once it has read the table, or lost the lease.
func (m *Member) Resume(ctx context.Context, s *store.Store, journal *txn.Journal, log *slog.Logger) {
	journal.InheritedFence = m.current.Load().lease.Err
	m.resumeOn(ctx, directory{s, journal}, log)
}

func (m *Member) resumeOn(ctx context.Context, b backing, log *slog.Logger) {
	defer context.AfterFunc(ctx, func() { m.stop(errLeft) })()
	m.backing, m.log = b, log
	s := m.current.Load()
	if err := s.resume(); err != nil {
		s.lease.lose(err)
	}
}

func (s *session) resume() error {
	if err := s.lease.Err(); err != nil {
		return err
	}
	if err := s.call(func(context.Context) error { return s.etcd.connect() }); err != nil {
		return err
	}
	s.workers.Go(s.keepLease)
	if err := s.fenceLastDaemon(); err != nil {
		return err
	}
	log, err := s.load()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, token := range s.replica.Tokens(s.config.System) {
		s.unclaimed[token] = true
	}
	s.ready = true
	s.replicate(log)
	return nil
}

// fenceLastDaemon makes sure that what the last daemon had sent to etcd has landed, or never will.
func (s *session) fenceLastDaemon() error {
	cursor, err := s.get(s.keys.cursor(s.lease.id))
	if err != nil {
		return err
	}
	if len(cursor.Kvs) == 0 {
		return errExpired
	}
	s.appended = cursor.Kvs[0].Version
	// The first may lose its place to the last daemon's entry, and that may be a part.
	for range 2 {
		if _, err := s.appendEntry(kindVoid, nil); err != nil {
			return err
		}
	}
	return s.announce(true) // see releaseName
}

// Inherit implements locks.Table. A hold that is no longer in the table is lost, and
// a waiter has been cancelled.
func (m *Member) Inherit(r enq.Request, held bool) (*enq.Enqueue, locks.Lease, error) {
	global, err := isGlobal(r.Claims)
	if err != nil {
		return nil, nil, err
	}
	if !global {
		enter := m.manager.Submit
		if held {
			enter = m.manager.Impose
		}
		e, err := enter(r)
		return e, locks.Forever, err
	}
	s := m.current.Load()
	s.mu.Lock()
	entry := s.replica.Find(r.Token)
	delete(s.unclaimed, r.Token)
	s.mu.Unlock()
	if entry != nil {
		return entry.Enqueue, s.lease, nil
	}
	gone, err := new(enq.Manager).Impose(r)
	if err != nil {
		return nil, nil, err
	}
	gone.Release()
	if held && s.lease.Err() == nil {
		return gone, m.earlier, nil
	}
	return gone, s.lease, nil
}

// earlierLease returns a lease that stands for all those that earlier daemons lost.
func earlierLease() *lease {
	l := new(lease)
	l.ctx, l.lose = context.WithCancelCause(context.Background())
	l.lose(errLostEarlier)
	return l
}

// Continue ends the transactions and the requests that no one has taken up. From then on
// the member is as it is after Start.
func (m *Member) Continue() {
	s := m.current.Load()
	if err := s.dropUnclaimed(); err != nil {
		s.lease.lose(err) // so they are recovered as a dead system's are
	} else {
		s.workers.Go(func() { s.execute(false, func() {}) })
	}
	m.supervisor.Go(m.supervise)
}

func (s *session) dropUnclaimed() error {
	var releases []replica.Op
	s.mu.Lock()
	for token := range s.unclaimed {
		releases = append(releases, replica.NewOp(replica.Release, enq.Request{Token: token}))
	}
	s.unclaimed = nil
	s.mu.Unlock()
	if err := s.lease.Err(); err != nil {
		return err
	}
	if err := s.backing.Recover(s.config.System, s.lease.Err); err != nil || len(releases) == 0 {
		return err
	}
	return s.send(releases...)
}
