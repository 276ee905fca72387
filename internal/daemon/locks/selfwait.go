package locks

import (
	"slices"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

// idleFile is how long a file must be unchanged for a self-wait to be probable.
const idleFile = time.Second

func (h *Hold) endsSelfWaits() bool {
	mode := h.s.Settings().SelfWait
	return mode == rules.SelfWaitAdmit || mode == rules.SelfWaitFail && !h.observed()
}

// enterOwnHolds deals with the self-waits that need no time to show.
func (h *Hold) enterOwnHolds(a *waitgraph.Analysis) {
	if len(a.Private) > 0 {
		h.endSelfWait(lockview.Private, a.Private)
	}
	if slices.ContainsFunc(a.Reopened, func(own *waitgraph.Request) bool { return h.s.graph.State(own).Reentered }) {
		h.endSelfWait(lockview.Probable, a.Reopened)
	}
}

// awaitIdleFile ends the wait of a thread for holds that it opened itself, once
// their file has stopped changing.
func (h *Hold) awaitIdleFile(own []*waitgraph.Request) {
	s, holds := h.s, tokensOf(own)
	file, open := s.stat(holds)
	since, ticker := time.Now(), time.NewTicker(idleFile/10)
	defer ticker.Stop()
	for first := true; open && time.Since(since) < idleFile; first = false {
		select {
		case <-h.entry.Done():
			return
		case <-ticker.C:
		}
		if first && waitgraph.SharesThread(s.inspector.Look(), h.node.Thread) {
			return
		}
		before := file
		file, open = s.stat(holds)
		if file != before {
			since = time.Now()
		}
	}
	s.mu.Lock()
	h.wait.probing = false
	s.mu.Unlock()
	if open {
		// A file that it has handed to a child, and closed, is no longer its own.
		look := s.inspector.Look()
		h.endSelfWait(lockview.Probable, slices.DeleteFunc(slices.Clone(own), func(r *waitgraph.Request) bool {
			return !look.Has(r.Thread.Process.PID, s.graph.State(r).File)
		}))
	}
}

func tokensOf(requests []*waitgraph.Request) []enq.Token {
	tokens := make([]enq.Token, len(requests))
	for i, r := range requests {
		tokens[i] = r.Token
	}
	return tokens
}

// endSelfWait admits a waiter into holds of its own program, or fails it, as the
// settings say.
func (h *Hold) endSelfWait(evidence lockview.Evidence, holds []*waitgraph.Request) {
	s, inside := h.s, h.graphState().Inside
	// Whatever a hold that is closing has left to do, such as to undo a whole write,
	// the waiter must come after it.
	holds = slices.DeleteFunc(slices.Clone(holds), func(own *waitgraph.Request) bool {
		state := s.graph.State(own)
		return !state.Held || state.Closing || slices.Contains(inside, own.Token)
	})
	tokens := tokensOf(holds)
	if len(tokens) == 0 || !h.queued() || !h.endsSelfWaits() {
		return
	}
	if s.Settings().SelfWait == rules.SelfWaitFail {
		_ = h.failDeadlocked(func(v *lockview.View) (string, string) { // Wait returns the error
			return "a program waits for its own hold (" + evidence.String() + "): " + v.Obstacle(h.Token(), "is busy"),
				"close the file before opening it again, or allow this with 'dsfs set --self-wait admit'"
		})
		return
	}
	for _, own := range holds {
		reenters := own.Thread.TID == h.node.Thread.TID &&
			(evidence == lockview.Probable || evidence == lockview.Proven && !waitgraph.SharesThread(s.inspector.Look(), own.Thread))
		s.graph.Update(own, func(st *waitgraph.State) { st.SelfWaited, st.Reentered = true, st.Reentered || reenters })
	}
	// Tell of it first, while the waiter is sure to be there to describe.
	s.metrics.SelfWaits[evidence].Add(1)
	h.publish(EventSelfWait, lockview.Detail{Evidence: evidence.String()})
	if s.opts.Observe != nil {
		report := h.report(s.viewAsRoot(), EventSelfWait, tokens...)
		report.Evidence = evidence.String()
		s.tell(report)
	}
	s.mu.Lock()
	if h.wait != nil {
		h.wait.report = nil // the history has this wait now
	}
	s.mu.Unlock()
	h.letInside(tokens)
}

// endProvenDeadlock fails a waiter in a cycle that no pin showed to be certain.
func (h *Hold) endProvenDeadlock() {
	_ = h.failDeadlocked(func(v *lockview.View) (string, string) { // Wait returns the error
		if cycle := h.entry.Deadlock(); cycle != nil {
			return v.Deadlock(*cycle)
		}
		return v.Obstacle(h.Token(), "is busy") + ", which in turn waits for this process", lockview.DeclareRemedy
	})
}
