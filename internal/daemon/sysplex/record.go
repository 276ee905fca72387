package sysplex

import (
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"dsfs/internal/daemon/handover"
)

// A leaseRecord is a member's latest lease, for the daemon's successor. The table is in etcd.
type leaseRecord struct {
	Protocol int
	TableID  string
	JoinedAt int64
	// Losses leaves out the loss that the member has yet to recover from.
	Losses int64

	Lease clientv3.LeaseID
	// Renewed is as in lease.
	TTL, Renewed time.Duration
	// Ready is set once all that the system has in the table is of this lease.
	Ready bool
	// Lost is why the lease was lost.
	Lost string
}

func (leaseRecord) RecordKind() handover.Kind { return "plex" }

// kept is a member's record. Its mutex comes after session.mu.
type kept struct {
	mu     sync.Mutex
	record handover.Record
	value  leaseRecord
}

// keep changes the record.
func (m *Member) keep(change func(*leaseRecord)) {
	m.kept.mu.Lock()
	defer m.kept.mu.Unlock()
	change(&m.kept.value)
	m.config.Memory.Save(&m.kept.record, m.kept.value)
}

// bind gives a lease its context. A loss is recorded before anyone can act on it, or
// a successor might trust a lease under which jobs have been abandoned.
func (m *Member) bind(l *lease) {
	var cancel context.CancelCauseFunc
	l.ctx, cancel = context.WithCancelCause(m.ctx)
	l.lose = func(reason error) {
		m.keep(func(r *leaseRecord) {
			if r.Lease == l.id && r.Lost == "" && reason != nil {
				r.Lost = reason.Error()
			}
		})
		cancel(reason)
	}
}

// keepRenewal records how long a successor may trust a lease.
func (m *Member) keepRenewal(l *lease) {
	m.keep(func(r *leaseRecord) {
		if r.Lease == l.id {
			r.Renewed = time.Duration(l.renewed.Load())
		}
	})
}
