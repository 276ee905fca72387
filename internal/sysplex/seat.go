package sysplex

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// expiryLag is how late etcd may be in deleting the keys of an expired lease.
const expiryLag = 2 * time.Second

// A seat is the value of a member key. Whoever has it may act as that system.
type seat struct {
	// Executor is set if it was taken only to complete a dead system's jobs.
	Executor string `json:"executor,omitempty"`
	// Directory identifies the backing directory, once the daemon has opened it.
	Directory string `json:"directory,omitempty"`
	// Ready is set once the daemon has seen that no journal lacks its holds.
	Ready bool `json:"ready,omitempty"`

	lease clientv3.LeaseID
}

func parseSeat(kv *mvccpb.KeyValue) (seat, error) {
	taken := seat{lease: clientv3.LeaseID(kv.Lease)}
	if err := json.Unmarshal(kv.Value, &taken); err != nil {
		return taken, unreadable(kv.Key, err)
	}
	return taken, nil
}

func (s *session) putSeat(system string, value seat) clientv3.Op {
	data, _ := json.Marshal(value) // it has only strings and a flag
	return clientv3.OpPut(s.keys.member(system), string(data), clientv3.WithLease(s.lease.id))
}

func (s *session) hasSeat(system string) clientv3.Cmp {
	return clientv3.Compare(clientv3.LeaseValue(s.keys.member(system)), "=", s.lease.id)
}

// takeSeat takes a system's seat if it is free. It returns the seat as it then
// is, and the revision at which it was taken.
func (s *session) takeSeat(system string, value seat) (seat, int64, error) {
	reply, err := s.txn(clientv3.Compare(clientv3.Version(s.keys.member(system)), "=", 0), s.putSeat(system, value))
	if err != nil {
		return seat{}, 0, err
	}
	if reply.Succeeded {
		value.lease = s.lease.id
		return value, reply.Header.Revision, nil
	}
	kv := reply.Responses[0].GetResponseRange().Kvs[0]
	taken, err := parseSeat(kv)
	return taken, kv.CreateRevision, err
}

// awaitOwnSeat outwaits a dead daemon of this system, and refuses a live one.
func (s *session) awaitOwnSeat() error {
	var rival rival
	for {
		taken, revision, err := s.takeSeat(s.config.System, seat{})
		if err != nil {
			return err
		}
		if taken.lease == s.lease.id {
			if s.joinedAt == 0 {
				s.joinedAt = revision
			}
			return nil
		}
		if taken.Executor == "" {
			if err := s.call(func(ctx context.Context) error { return rival.observe(ctx, s.etcd, taken.lease) }); err != nil {
				return err
			}
			if rival.alive {
				return fmt.Errorf("system %q is already a member of sysplex %q; give each daemon its own --system", s.config.System, s.config.Name)
			}
		}
		pause(s.lease.ctx, retryPause)
	}
}

// A rival is a lease that is watched for signs of life.
type rival struct {
	id clientv3.LeaseID
	// term is that of etcd's leader. A new one extends every lease.
	term     uint64
	left     int64
	deadline time.Time
	alive    bool
}

func (r *rival) observe(ctx context.Context, c *client, id clientv3.LeaseID) error {
	now, err := c.TimeToLive(ctx, id)
	if err != nil {
		return err
	}
	if id != r.id || now.RaftTerm != r.term {
		*r = rival{id: id, term: now.RaftTerm, left: now.TTL, deadline: time.Now().Add(time.Duration(now.TTL)*time.Second + expiryLag)}
	}
	r.alive = now.TTL > r.left || now.TTL > 0 && time.Now().After(r.deadline)
	r.left = now.TTL
	return nil
}

// announce tells the others which directory this member serves, and whether it is ready.
func (s *session) announce(ready bool) error {
	_, err := s.txn(s.hasSeat(s.config.System), s.putSeat(s.config.System, seat{Directory: s.backing.ID(), Ready: ready}))
	return err
}

// checkDirectory refuses a sysplex whose members serve another directory. They
// could not complete this host's jobs, nor it theirs.
func (s *session) checkDirectory() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for system, taken := range s.members {
		if taken.Directory != "" && taken.Directory != s.backing.ID() {
			return fmt.Errorf("system %q of sysplex %q serves another backing directory; check that the shared one is mounted on this host, or give this one its own --sysplex",
				system, s.config.Name)
		}
	}
	return nil
}
