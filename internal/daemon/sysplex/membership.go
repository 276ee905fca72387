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

// A membership is the value of a member key. Only the daemon whose lease owns
// that key may act as the system.
type membership struct {
	// Executor is set if it was taken only to complete a dead system's jobs.
	Executor string `json:"executor,omitempty"`
	// Directory identifies the backing directory, once the daemon has opened it.
	Directory string `json:"directory,omitempty"`
	// Ready is set once the daemon has seen that no journal lacks its holds.
	Ready bool `json:"ready,omitempty"`
	// Margin is the part of its lease that the daemon keeps for I/O under way.
	Margin time.Duration `json:"margin,omitempty"`

	lease clientv3.LeaseID
	// revision is that of the key's last change.
	revision int64
}

func parseMembership(kv *mvccpb.KeyValue) (membership, error) {
	holder := membership{lease: clientv3.LeaseID(kv.Lease), revision: kv.ModRevision}
	if err := json.Unmarshal(kv.Value, &holder); err != nil {
		return holder, unreadable(kv.Key, err)
	}
	return holder, nil
}

func (s *session) putMembership(system string, value membership) clientv3.Op {
	data, _ := json.Marshal(value) // it has only plain values
	return clientv3.OpPut(s.keys.member(system), string(data), clientv3.WithLease(s.lease.id))
}

func (s *session) ownsMembership(system string) clientv3.Cmp {
	return clientv3.Compare(clientv3.LeaseValue(s.keys.member(system)), "=", s.lease.id)
}

// claimName creates a system's member key if there is none. It returns the key's
// value, whoever owns it, and the revision at which it was created.
func (s *session) claimName(system string, value membership) (membership, int64, error) {
	reply, err := s.txn(clientv3.Compare(clientv3.Version(s.keys.member(system)), "=", 0), s.putMembership(system, value))
	if err != nil {
		return membership{}, 0, err
	}
	if reply.Succeeded {
		value.lease = s.lease.id
		return value, reply.Header.Revision, nil
	}
	kv := reply.Responses[0].GetResponseRange().Kvs[0]
	holder, err := parseMembership(kv)
	return holder, kv.CreateRevision, err
}

// claimOwnName claims this system's name. If a dead daemon has the name, it waits
// for that daemon's lease to expire. If a live one has it, it fails.
func (s *session) claimOwnName() error {
	var rival leaseObserver
	for first := true; ; first = false {
		holder, revision, err := s.claimName(s.config.System, membership{})
		if err != nil {
			return err
		}
		if holder.lease == s.lease.id {
			if s.joinedAt == 0 {
				s.joinedAt = revision
			}
			return nil
		}
		if holder.Executor == "" {
			if err := s.call(func(ctx context.Context) error { return rival.observe(ctx, s.etcd, holder.lease) }); err != nil {
				return err
			}
			if rival.alive {
				return fmt.Errorf("system %q is already a member of sysplex %q; give each daemon its own --system", s.config.System, s.config.Name)
			}
		}
		if first && s.joinedAt == 0 && s.config.Waiting != nil {
			s.config.Waiting(s.describeWait(holder, rival.left))
		}
		pause(s.lease.ctx, retryPause)
	}
}

func (s *session) describeWait(holder membership, secondsLeft int64) string {
	wait := fmt.Sprintf("waiting for the name of system %q in sysplex %q: ", s.config.System, s.config.Name)
	if holder.Executor != "" {
		return wait + fmt.Sprintf("system %q is completing the jobs that its last daemon left", holder.Executor)
	}
	return wait + fmt.Sprintf("another daemon has it; if that one is dead, its lease ends in about %d s", max(secondsLeft, 1))
}

// A leaseObserver tells whether another daemon is still renewing its lease.
type leaseObserver struct {
	id clientv3.LeaseID
	// term is that of etcd's leader. A new one extends every lease.
	term     uint64
	left     int64
	deadline time.Time
	alive    bool
}

func (r *leaseObserver) observe(ctx context.Context, c *client, id clientv3.LeaseID) error {
	now, err := c.TimeToLive(ctx, id)
	if err != nil {
		return err
	}
	if id != r.id || now.RaftTerm != r.term {
		*r = leaseObserver{id: id, term: now.RaftTerm, left: now.TTL, deadline: time.Now().Add(time.Duration(now.TTL)*time.Second + expiryLag)}
	}
	r.alive = now.TTL > r.left || now.TTL > 0 && time.Now().After(r.deadline)
	r.left = now.TTL
	return nil
}

// announce tells the others which directory this member serves, and whether it is ready.
func (s *session) announce(ready bool) error {
	_, err := s.txn(s.ownsMembership(s.config.System), s.putMembership(s.config.System, membership{Directory: s.backing.ID(), Ready: ready, Margin: s.lease.margin()}))
	return err
}

// checkDirectory refuses a sysplex whose members serve another directory. They
// could not complete this host's jobs, nor it theirs.
func (s *session) checkDirectory() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for system, holder := range s.members {
		if holder.Directory != "" && holder.Directory != s.backing.ID() {
			return fmt.Errorf("system %q of sysplex %q serves another backing directory; check that the shared one is mounted on this host, or give this one its own --sysplex",
				system, s.config.Name)
		}
	}
	return nil
}
