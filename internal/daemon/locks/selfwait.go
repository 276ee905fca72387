package locks

import (
	"slices"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

func (h *Hold) endsSelfWaits() bool {
	mode := h.s.Settings().SelfWait
	return mode == rules.SelfWaitAdmit || mode == rules.SelfWaitFail && !h.observed()
}

// enterOwnHolds ends a wait for a temporary file of the waiter's own, which needs no proof.
func (h *Hold) enterOwnHolds(a *waitgraph.Analysis) { h.endSelfWait(lockview.Private, a.Private) }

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
	if len(holds) == 0 {
		return
	}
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
		s.graph.Update(own, func(st *waitgraph.State) { st.SelfWaited = true })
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

// losesNothingBeside reports whether a waiter may join holders that could be in mid-file.
// It may if it cannot read, and either nothing has been written or they all append.
func (h *Hold) losesNothingBeside(holds []*waitgraph.Request) bool {
	if h.request.Flags&syscall.O_ACCMODE != syscall.O_WRONLY {
		return false
	}
	allAppend := h.request.Flags&(syscall.O_APPEND|syscall.O_TRUNC) == syscall.O_APPEND &&
		!slices.ContainsFunc(holds, func(own *waitgraph.Request) bool { return !h.s.graph.State(own).Appends })
	return allAppend || h.s.isEmpty(tokensOf(holds))
}

// endStarvation fails a waiter that has taken a thread which the holder may need.
func (h *Hold) endStarvation() {
	_ = h.failDeadlocked(func(v *lockview.View) (string, string) { // Wait returns the error
		return v.Obstacle(h.Token(), "is busy") + ", and waiters have taken the threads that it may need to finish",
			"close the file before opening it again, or give it a process rule with 'dsfs rule add process PATH'"
	})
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
