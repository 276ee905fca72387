package sysplex

import (
	"context"
	"errors"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// renewals is how many times a lease is renewed in its own length.
const renewals = 8

var errNewLeader = errors.New("etcd changed its leader during the renewal")

// A renewalStream carries one renewal at a time. It is kept for the next one,
// because etcd's client logs in again for each new stream.
type renewalStream struct {
	pb.Lease_LeaseKeepAliveClient
	close context.CancelFunc
}

// keepLease renews the lease until it is lost. Renewals overlap, so that one
// which is never answered holds up no other.
func (s *session) keepLease() {
	var pending sync.WaitGroup
	defer pending.Wait()
	l, idle := s.lease, make(chan *renewalStream, 1)
	ticker := time.NewTicker(l.ttl / renewals)
	defer ticker.Stop()
	if l.age() > l.ttl/renewals { // it is inherited, and this daemon may not live to the first tick
		pending.Go(func() { s.renewOnIdle(idle) })
	}
	for l.Err() == nil {
		select {
		case <-ticker.C:
			pending.Go(func() { s.renewOnIdle(idle) })
		case <-time.After(l.trust() - l.age()):
		case <-l.Done():
		}
	}
}

// renewOnIdle renews on the idle stream, or else on a new one, which may reach
// another member of etcd. Only a stream that worked is kept.
func (s *session) renewOnIdle(idle chan *renewalStream) {
	var stream *renewalStream
	select {
	case stream = <-idle:
	default:
		ctx, cancel := context.WithCancel(s.lease.ctx)
		opened, err := pb.NewLeaseClient(s.etcd.ActiveConnection()).LeaseKeepAlive(ctx)
		stream = (&renewalStream{opened, cancel})
		if err != nil {
			cancel()
			return
		}
	}
	if s.renew(stream) == nil {
		select {
		case idle <- stream:
			return
		default:
		}
	}
	stream.close()
}

// renew extends the lease once a quorum has confirmed the renewal.
//
// etcd's leader answers a renewal alone. Before etcd 3.4.31 and 3.5.13, a leader
// whose disk has stalled goes on answering while its successor expires the lease.
// A linearizable read needs a quorum. If one that follows the renewal shows the
// same term, then the member that renewed the lease was still the leader.
func (s *session) renew(stream *renewalStream) error {
	defer time.AfterFunc(s.lease.trust(), stream.close).Stop()
	sent := uptime()
	if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(s.lease.id)}); err != nil {
		return err
	}
	renewal, err := stream.Recv()
	if err != nil {
		return err
	}
	if renewal.TTL <= 0 {
		s.lease.lose(errExpired)
		return errExpired
	}
	var read *clientv3.TxnResponse
	err = s.etcd.persist(s.lease.ctx, s.lease.trust(), func(ctx context.Context) (err error) {
		read, err = s.etcd.Txn(ctx).Then(s.summaryReads()...).Commit()
		return err
	})
	if err != nil {
		return err
	}
	if read.Header.RaftTerm != renewal.Header.RaftTerm {
		return errNewLeader
	}
	s.lease.extend(sent)
	s.keepRenewal(s.lease)
	s.auditWatch(s.summarize(read))
	return nil
}
