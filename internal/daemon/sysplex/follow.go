package sysplex

import (
	"context"
	"encoding/json"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/internal/daemon/sysplex/replica"
)

// A message is the entries of one append, put together again.
type message struct {
	kind kind
	data []byte
	// last is the entry that completed it.
	last *mvccpb.KeyValue
}

// An assembler has, by writer, the parts of the messages that are not yet whole.
type assembler map[string][]byte

func (a assembler) add(entry *mvccpb.KeyValue) (m message, whole bool) {
	writer, of := parseEntry(entry.Key)
	a[writer] = append(a[writer], entry.Value...)
	if of == kindPart {
		return message{}, false
	}
	defer delete(a, writer)
	return message{of, a[writer], entry}, true
}

// follow keeps the table up to date until it fails or the lease is lost.
func (s *session) follow(parts assembler) error {
	for {
		err := s.watch(parts)
		if err == nil {
			pause(s.lease.ctx, retryPause)
			parts, err = s.load()
		}
		if err != nil {
			return err
		}
	}
}

// watch returns nil when the watch breaks: by compaction, because its etcd
// member has lost touch with the leader, or because it has dropped events.
func (s *session) watch(parts assembler) error {
	watcher := clientv3.NewWatcher(s.etcd.Client) // a new stream, which may reach another member
	defer watcher.Close()
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(s.lease.ctx))
	defer cancel()
	go func() {
		select {
		case <-s.stalled:
			cancel()
		case <-ctx.Done():
		}
	}()
	for reply := range watcher.Watch(ctx, s.keys.table(), clientv3.WithPrefix(), clientv3.WithRev(s.applied+1)) {
		if len(reply.Events) == 0 {
			continue
		}
		if s.hasGap(reply.Events) {
			s.log.Warn("etcd's watch has dropped events; reading the table again")
			return nil
		}
		var departed []string
		err := s.advance(reply.Events[len(reply.Events)-1].Kv.ModRevision, func() error {
			for _, event := range reply.Events {
				if system, ok := s.departure(event); ok {
					departed = append(departed, system)
				}
				if err := s.observe(parts, event); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, system := range departed { // not under s.mu, since the log's disk may be stuck
			s.log.Info("system has left the sysplex", "system", system)
		}
	}
	return nil
}

// departure returns the system whose own daemon an event shows to have gone.
// The caller has s.mu.
func (s *session) departure(event *clientv3.Event) (system string, ok bool) {
	system, isMember := strings.CutPrefix(string(event.Kv.Key), s.keys.members())
	return system, isMember && event.Type == mvccpb.DELETE && s.members[system].Executor == ""
}

// advance takes the table to a revision, by way of change.
func (s *session) advance(revision int64, change func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.lease.Err(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	s.applied = revision
	close(s.advanced)
	s.advanced = make(chan struct{})
	return nil
}

func (s *session) observe(parts assembler, event *clientv3.Event) (err error) {
	system, isMember := strings.CutPrefix(string(event.Kv.Key), s.keys.members())
	switch deleted := event.Type == mvccpb.DELETE; {
	case isMember && deleted:
		if system == s.config.System {
			return errExpired
		}
		if left := s.members[system]; left.Executor == "" {
			delete(parts, s.keys.writer(left.lease))
		}
		delete(s.members, system)
		s.changed.raise()
	case isMember:
		s.members[system], err = parseMembership(event.Kv)
		s.changed.raise()
	case string(event.Kv.Key) == s.keys.counter():
		s.appends, s.logged = event.Kv.Version, event.Kv.ModRevision
	case !deleted:
		if m, whole := parts.add(event.Kv); whole {
			s.backlog.add(m)
			err = s.apply(m)
		}
	}
	return err
}

func (s *session) apply(m message) error {
	if m.kind != kindOps {
		return nil
	}
	var ops []replica.Op
	if err := json.Unmarshal(m.data, &ops); err != nil {
		return unreadable(m.last.Key, err)
	}
	for _, op := range ops {
		s.replica.Apply(op)
		s.handleProbe(op)
	}
	return nil
}

// load brings the table up to date from the keys as they now are.
func (s *session) load() (assembler, error) {
	reply, err := s.get(s.keys.table(), clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
	if err != nil {
		return nil, err
	}
	parts, members := assembler{}, map[string]membership{}
	var messages []message
	var appends int64
	for _, kv := range reply.Kvs {
		if system, isMember := strings.CutPrefix(string(kv.Key), s.keys.members()); isMember {
			members[system], err = parseMembership(kv)
			if err != nil {
				return nil, err
			}
		} else if string(kv.Key) == s.keys.counter() {
			appends = kv.Version
		} else if m, whole := parts.add(kv); whole {
			messages = append(messages, m)
		}
	}
	// The revision goes back if etcd is restored from a backup.
	if members[s.config.System].lease != s.lease.id || reply.Header.Revision < s.applied {
		return nil, errExpired
	}
	defer s.changed.raise()
	return parts, s.advance(reply.Header.Revision, func() error {
		err := s.replay(messages)
		s.members, s.appends, s.logged = members, appends, reply.Header.Revision
		return err
	})
}

// replay applies those of the log's messages that this host has missed.
func (s *session) replay(messages []message) error {
	latest, err := latestCheckpoint(messages)
	if err != nil {
		return err
	}
	if latest.Revision > s.logged {
		s.replica.Restore(latest.Requests)
	}
	s.backlog = backlog{}
	for _, m := range messages {
		s.backlog.add(m)
		if m.last.ModRevision <= max(s.logged, latest.Revision) {
			continue
		}
		if err := s.apply(m); err != nil {
			return err
		}
	}
	return nil
}
