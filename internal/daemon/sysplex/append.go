package sysplex

import (
	"encoding/json"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/internal/daemon/sysplex/replica"
)

const (
	// maxEntry is well below the 1.5 MiB that etcd takes in a request by default.
	maxEntry = 256 << 10
	// closeDelay is how long the release of a closed file waits to share an
	// append. A program that goes from file to file then costs one for each, not two.
	closeDelay = 2 * time.Millisecond
)

// A batch is the ops that gathered while the last append was under way.
type batch struct {
	ops     []replica.Op
	applied chan struct{}
}

// send appends ops to the log, and waits until this host has applied them or
// the lease is lost.
func (s *session) send(ops ...replica.Op) error { return s.sendWithin(0, ops...) }

// sendWithin is send for ops that may wait for others, unless a request waits.
func (s *session) sendWithin(delay time.Duration, ops ...replica.Op) error {
	if err := s.lease.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.next == nil {
		s.next = &batch{applied: make(chan struct{})}
	}
	b := s.next
	b.ops = append(b.ops, ops...)
	if delay > 0 && !s.replica.Contended() {
		defer time.AfterFunc(delay, s.queued.raise).Stop()
	} else {
		s.queued.raise()
	}
	s.mu.Unlock()
	select {
	case <-b.applied:
	case <-s.lease.Done():
	}
	return s.lease.Err()
}

// write appends batches, one at a time, until it fails or the lease is lost.
func (s *session) write() error {
	for {
		select {
		case <-s.queued:
		case <-s.lease.Done():
			return s.lease.Err()
		}
		s.mu.Lock()
		b := s.next
		s.next = nil
		s.mu.Unlock()
		if b == nil {
			continue
		}
		message, err := json.Marshal(b.ops)
		if err == nil {
			err = s.appendMessage(kindOps, message)
		}
		if err != nil {
			return err
		}
		close(b.applied)
		if err := s.checkpointIfDue(); err != nil {
			return err
		}
	}
}

// appendMessage returns once this host has applied the message.
func (s *session) appendMessage(of kind, message []byte) error {
	for ; len(message) > maxEntry; message = message[maxEntry:] {
		if _, err := s.appendEntry(kindPart, message[:maxEntry]); err != nil {
			return err
		}
	}
	revision, err := s.appendEntry(of, message)
	if err != nil {
		return err
	}
	return s.await(&s.logged, revision)
}

// appendEntry returns the revision of the entry.
func (s *session) appendEntry(of kind, value []byte) (int64, error) {
	id := s.lease.id
	cursor := s.keys.cursor(id)
	reply, err := s.txn(clientv3.Compare(clientv3.Version(cursor), "=", s.appended),
		clientv3.OpPut(cursor, "", clientv3.WithLease(id)),
		clientv3.OpPut(s.keys.counter(), ""),
		clientv3.OpPut(s.keys.entry(id, s.appended, of), string(value)))
	if err != nil {
		return 0, err
	}
	s.appended++
	if reply.Succeeded {
		return reply.Header.Revision, nil
	}
	if kvs := reply.Responses[0].GetResponseRange().Kvs; len(kvs) == 1 && kvs[0].Version == s.appended {
		return kvs[0].ModRevision, nil // an earlier attempt committed, and its reply was lost
	}
	return 0, errExpired
}

// await waits until s.applied or s.logged has reached a revision at which the table
// changed. If that is slow, the watch may be on an etcd member that has stopped.
func (s *session) await(progress *int64, revision int64) error {
	for patience := min(s.lease.ttl/4, time.Second); ; {
		s.mu.Lock()
		reached, advanced := *progress, s.advanced
		s.mu.Unlock()
		if reached >= revision {
			return nil
		}
		select {
		case <-advanced:
		case <-time.After(patience):
			s.stalled.raise()
			patience *= 2
		case <-s.lease.Done():
			return s.lease.Err()
		}
	}
}
