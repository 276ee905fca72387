package sysplex

import (
	"time"

	"dsfs/enq"
	"dsfs/internal/daemon/sysplex/replica"
)

// A program's close returns before its release is in the log. So before a request
// is refused, the systems in its way are probed. Each answers once it has
// appended the releases of all that was closed.

// probeTimeout is how long a system that is frozen can delay a refusal.
const probeTimeout = time.Second

// A probe is a question to one system, on behalf of one request.
type probe struct {
	token  enq.Token
	system string
}

func (p probe) op(verb replica.Verb) replica.Op {
	return replica.NewOp(verb, enq.Request{Token: p.token, Owner: enq.Owner{System: p.system}})
}

// OnProbe names the function that waits for this host's closes to be released.
func (m *Member) OnProbe(flush func()) { m.flushCloses.Store(&flush) }

// Settle implements locks.Table.
func (m *Member) Settle(e *enq.Enqueue) {
	s, global := m.entryOf(e)
	if global == nil {
		return
	}
	var ops []replica.Op
	answers := map[probe]chan struct{}{}
	s.mu.Lock()
	for _, row := range e.Rows() {
		for _, token := range row.BlockedBy {
			blocker := s.replica.Find(token)
			if blocker == nil || blocker.Owner().System == m.config.System {
				continue
			}
			if p := (probe{e.Token(), blocker.Owner().System}); answers[p] == nil {
				answers[p] = make(chan struct{})
				s.probes[p], ops = answers[p], append(ops, p.op(replica.Probe))
			}
		}
	}
	s.mu.Unlock()
	if len(ops) == 0 || s.send(ops...) != nil {
		return
	}
	deadline := time.Now().Add(probeTimeout)
	for p, answered := range answers {
		select {
		case <-answered:
		case <-e.Done():
		case <-time.After(time.Until(deadline)):
		}
		s.mu.Lock()
		delete(s.probes, p)
		s.mu.Unlock()
	}
}

// handleProbe deals with a probe or an answer in the log. The caller has s.mu.
func (s *session) handleProbe(op replica.Op) {
	p := probe{op.Token, string(op.Owner.System)}
	switch {
	case op.Verb == replica.Answer && s.probes[p] != nil:
		close(s.probes[p])
		delete(s.probes, p)
	case op.Verb == replica.Probe && p.system == s.config.System && s.ready && s.unclaimed == nil:
		s.workers.Go(func() {
			if flush := s.flushCloses.Load(); flush != nil {
				(*flush)()
			}
			_ = s.send(p.op(replica.Answer)) // or else the asker stops waiting
		})
	}
}
