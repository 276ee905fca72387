package locks

import (
	"slices"
	"time"

	"dsfs/enq"
	"dsfs/internal/lockview"
	"dsfs/internal/proc"
	"dsfs/internal/rules"
	"dsfs/internal/waitgraph"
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
	s := h.s
	holder := s.find(own[0].Token)
	if holder == nil {
		return
	}
	size, changed, ok := holder.stat()
	since, ticker := time.Now(), time.NewTicker(idleFile/10)
	defer ticker.Stop()
	for first := true; ok && time.Since(since) < idleFile; first = false {
		select {
		case <-h.entry.Done():
			return
		case <-ticker.C:
		}
		if first && waitgraph.SharesThread(s.inspector.Look(), h.node.Thread) {
			return
		}
		sizeBefore, changedBefore := size, changed
		if size, changed, ok = holder.stat(); size != sizeBefore || !changed.Equal(changedBefore) {
			since = time.Now()
		}
	}
	s.mu.Lock()
	h.wait.probing = false
	s.mu.Unlock()
	if ok && !holder.graphState().Closing {
		h.endSelfWait(lockview.Probable, own)
	}
}

// endSelfWait admits a waiter into holds of its own program, or fails it, as the
// settings say.
func (h *Hold) endSelfWait(evidence lockview.Evidence, holds []*waitgraph.Request) {
	s, inside := h.s, h.graphState().Inside
	var tokens []enq.Token
	for _, own := range holds {
		if !slices.Contains(inside, own.Token) {
			tokens = append(tokens, own.Token)
		}
	}
	if len(tokens) == 0 || h.entry.Held() || !h.endsSelfWaits() {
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
	h.admit(tokens)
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

// mayLock reports whether the request is an open for writing, which passes the
// holders of a lock file.
func (h *Hold) mayLock() bool { return h.isCall() && h.request.Kind == Open && h.request.Writes }

// isEmptyFile reports whether the first open among some holds is of an empty file.
func (s *Service) isEmptyFile(holds []enq.Token) bool {
	for _, token := range holds {
		if holder := s.find(token); holder != nil {
			if size, _, ok := holder.stat(); ok {
				return size == 0
			}
		}
	}
	return false
}

// passLockFile lets a writer past the holders of an empty file that one of them
// has flocked. flock(2) then orders them, as in '( flock -n 9 || exit ) 9>lock'.
func (h *Hold) passLockFile(look waitgraph.Look) bool {
	return h.admit(h.s.graph.LockFileHolds(&h.node, look))
}

// sharesWithFamily reports whether a process rule applies to the request.
func (h *Hold) sharesWithFamily() bool {
	set := h.s.Rules()
	return set.Has(rules.Process) && h.isCall() && slices.ContainsFunc(h.request.Claims, h.isProcessClaim)
}

func (h *Hold) isProcessClaim(c enq.Claim) bool {
	name := nameOf(c)
	return name != "" && h.s.Rules().Match(rules.Process, name)
}

// family returns the holds that the request shares under a process rule.
func (h *Hold) family(lineage []proc.ID) []enq.Token {
	if !h.sharesWithFamily() {
		return nil
	}
	ruled := slices.DeleteFunc(slices.Clone(h.request.Claims), func(c enq.Claim) bool { return !h.isProcessClaim(c) })
	return h.s.graph.Family(ruled, lineage)
}

func (h *Hold) addFamily(a *waitgraph.Analysis) { a.Inside = append(a.Inside, h.family(a.Lineage)...) }
