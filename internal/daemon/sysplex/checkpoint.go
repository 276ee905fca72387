package sysplex

import (
	"context"
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/internal/daemon/sysplex/replica"
)

// minBacklog is how many bytes of ops, about a thousand, are worth a checkpoint.
const minBacklog = 128 << 10

// A checkpoint is the table as it was at a revision.
type checkpoint struct {
	Revision int64             `json:"revision"`
	Requests []replica.Request `json:"requests"`
}

// latestCheckpoint need not be the last, since two hosts can write one at once.
// If there is none, the log is complete and starts from an empty table.
func latestCheckpoint(messages []message) (latest checkpoint, err error) {
	for _, m := range messages {
		if m.kind != kindCheckpoint {
			continue
		}
		var c checkpoint
		if err := json.Unmarshal(m.data, &c); err != nil {
			return latest, unreadable(m.last.Key, err)
		}
		if c.Revision > latest.Revision {
			latest = c
		}
	}
	return latest, nil
}

// A backlog is the sizes of the last checkpoint and of the ops since.
type backlog struct{ checkpoint, ops int }

func (b *backlog) add(m message) {
	if m.kind == kindCheckpoint {
		*b = backlog{checkpoint: len(m.data)}
	} else {
		b.ops += len(m.data)
	}
}

// due keeps the cost of checkpoints in proportion to that of ops, however large
// the table.
func (b *backlog) due() bool { return b.ops > max(minBacklog, 2*b.checkpoint) }

func (s *session) checkpointIfDue() error {
	s.mu.Lock()
	// Once the lease is lost the replica is emptied, and is no longer the table.
	if err := s.lease.Err(); err != nil || !s.backlog.due() {
		s.mu.Unlock()
		return err
	}
	c, live := checkpoint{s.logged, s.replica.Save()}, map[string]bool{}
	for _, holder := range s.members {
		live[s.keys.writer(holder.lease)] = true
	}
	s.mu.Unlock()
	data, err := json.Marshal(c)
	if err == nil {
		err = s.appendMessage(kindCheckpoint, data)
	}
	if err != nil {
		return err
	}
	return s.trim(c.Revision, live)
}

// trim deletes the entries up to a checkpoint's revision, but for the parts of
// messages that live writers had yet to complete.
func (s *session) trim(revision int64, live map[string]bool) error {
	old, err := s.get(s.keys.log(), clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithMaxModRev(revision))
	if err != nil {
		return err
	}
	last := map[string]string{}
	for _, kv := range old.Kvs {
		if writer, of := parseEntry(kv.Key); of != kindPart || !live[writer] {
			last[writer] = string(kv.Key)
		}
	}
	for writer, key := range last {
		err := s.call(func(ctx context.Context) error {
			_, err := s.etcd.Delete(ctx, writer, clientv3.WithRange(key+"\x00"))
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
