package sysplex

import (
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Before 3.4.31 and 3.5.13, etcd can drop a watch's events in silence. A host that
// applied the log with an entry missing could grant what another host holds, so
// hasGap checks every event before it is applied. If the last events are the ones
// dropped, no later event shows the gap. auditWatch finds that within two renewals.

// hasGap reports whether an append is missing before or among events. Only the
// goroutine that follows the log may call it.
func (s *session) hasGap(events []*clientv3.Event) bool {
	next := s.appends + 1
	for _, event := range events {
		if string(event.Kv.Key) != s.keys.counter() {
			continue
		}
		if event.Kv.Version != next {
			return true
		}
		next++
	}
	return false
}

// A summary is enough of the table at a revision to tell whether a host has seen it all.
type summary struct {
	revision, appends int64
	// members has the revision of each member key.
	members map[string]int64
}

func (s *session) summaryReads() []clientv3.Op {
	return []clientv3.Op{clientv3.OpGet(s.keys.counter()), clientv3.OpGet(s.keys.members(), clientv3.WithPrefix(), clientv3.WithKeysOnly())}
}

// summarize decodes the reply to summaryReads.
func (s *session) summarize(reply *clientv3.TxnResponse) summary {
	sum := summary{revision: reply.Header.Revision, members: map[string]int64{}}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		sum.appends = kv.Version
	}
	for _, kv := range reply.Responses[1].GetResponseRange().Kvs {
		sum.members[strings.TrimPrefix(string(kv.Key), s.keys.members())] = kv.ModRevision
	}
	return sum
}

// auditWatch has the table read again if the watch has not yet shown what the
// previous renewal saw. A false alarm costs only that read.
func (s *session) auditWatch(latest summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ready && s.lacks(s.expected) {
		s.stalled.raise()
	}
	s.expected = latest
}

// lacks reports whether a summary has a change that this host has not applied.
// The caller has s.mu.
func (s *session) lacks(sum summary) bool {
	for system, revision := range sum.members {
		if s.members[system].revision < revision {
			return true
		}
	}
	for system, member := range s.members {
		if _, present := sum.members[system]; !present && member.revision <= sum.revision {
			return true
		}
	}
	return s.appends < sum.appends
}
