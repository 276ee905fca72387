package locks

import (
	"maps"
	"slices"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/waitgraph"
)

// Rules returns the rules in force.
func (s *Service) Rules() *rules.Set { return s.rules.Load() }

// Settings returns the settings in force.
func (s *Service) Settings() rules.Settings { return *s.settings.Load() }

// Exempt reports whether the calls on a dataset take no enqueue.
func (s *Service) Exempt(name string) bool { return s.Rules().Match(rules.Exempt, name) }

// SetRules replaces the rules, for the present holds and waiters too.
func (s *Service) SetRules(set *rules.Set) {
	before := s.rules.Swap(set)
	if set.Has(rules.Exempt) {
		s.mu.Lock()
		holds := slices.Collect(maps.Values(s.holds))
		s.mu.Unlock()
		// An open of an exempt file has no hold, so one that is open loses its own.
		for _, h := range holds {
			state := h.graphState()
			names := datasets(state.Claims)
			if h.isCall() && state.File.Inode != 0 && len(names) > 0 && len(slices.DeleteFunc(names, s.Exempt)) == 0 {
				h.exempted.Store(true)
				go h.Release() // in a sysplex this waits for etcd
			}
		}
	}
	if before.Has(rules.Exempt) && s.unexempt != nil {
		s.unexempt()
	}
	s.reconsider()
}

// OnUnexempt sets what SetRules calls when an exempt rule may have been removed. Call
// it before the service is used.
func (s *Service) OnUnexempt(holdOpenFiles func()) { s.unexempt = holdOpenFiles }

// Exempted reports whether a file has no hold because of an exempt rule.
func (h *Hold) Exempted() bool { return h == nil || h.exempted.Load() }

// HoldOpenFile grants a hold, whatever it conflicts with, for a file that was opened
// while it was exempt. Those who have the file go on, and newcomers wait for them all.
func (s *Service) HoldOpenFile(r Request) (*Hold, error) {
	r.open, r.Policy = true, Policy{NoWait: true}
	return s.Submit(r)
}

// SetSettings replaces the settings, for the present waiters too.
func (s *Service) SetSettings(settings rules.Settings) {
	s.settings.Store(&settings)
	s.reconsider()
}

func (s *Service) reconsider() {
	for _, h := range s.waiters() {
		go func() {
			if h.applySettings() {
				h.review()
			}
		}()
	}
}

// applySettings applies the exempt rules and the settings in force to a waiter,
// and reports whether it is to go on waiting.
func (h *Hold) applySettings() bool {
	switch {
	case h.isCall() && slices.ContainsFunc(datasets(h.request.Claims), h.s.Exempt):
		h.pass(h.s.Exempt)
	case h.observed():
		h.observe()
	case h.policy().NoWait:
		if h.abort(h.busy("is busy"), EventCancel) {
			h.s.metrics.Refusals.Add(1)
		}
	default:
		h.setTimeout()
		return true
	}
	return false
}

// isCall reports whether dsfs made the request for a program's ordinary call.
// Jobs and named enqueues ask for their locks, so no rule lets them off.
func (h *Hold) isCall() bool {
	return !h.request.Kind.IsJob() && !h.node.Named && h.node.Parent == nil
}

func (h *Hold) observed() bool {
	return h.isCall() && len(h.retainers) == 0 && h.s.Settings().OnContention == rules.ContentionObserve
}

// policy returns the first that is set of the request's own, its jobs' from
// the innermost out, and the mount's.
func (h *Hold) policy() Policy {
	if h.request.Kind.IsJob() || h.request.Policy != (Policy{}) {
		return h.request.Policy
	}
	settings := h.s.Settings()
	if h.request.Flags&syscall.O_NONBLOCK != 0 && settings.Nonblock == rules.NonblockFail {
		return Policy{NoWait: true}
	}
	for _, job := range h.jobs {
		if job.request.Policy != (Policy{}) {
			return job.request.Policy
		}
	}
	return Policy{NoWait: settings.OnContention == rules.ContentionFail, Timeout: settings.WaitTimeout}
}

// observe reports the wait that the request would have, and lets it pass.
func (h *Hold) observe() {
	if report := h.report(h.s.viewAsRoot(), EventObserved); len(report.Blockers) > 0 {
		h.s.metrics.Observed.Add(1)
		h.s.tell(report)
	}
	h.pass(func(string) bool { return true })
}

// pass takes a request past all waiters, and past the holds on the names that
// are free. It does not pass a survivor, since fs would only ask again, nor an
// atomic job that is running already, whose rollback would erase what the request wrote.
func (h *Hold) pass(free func(name string) bool) {
	passable := slices.DeleteFunc(slices.Clone(h.request.Claims), func(c enq.Claim) bool { return !free(nameOf(c)) })
	// Another hold may be granted between the look and the change.
	for !h.entry.Held() {
		more := []enq.Token{enq.Ahead(h.Token())}
		for _, e := range h.s.table.Manager().Holders(0, waitgraph.Resources(passable)...) {
			if other := h.s.find(e.Token()); other == nil || !other.request.imposed && !other.graphState().Grows {
				more = append(more, e.Token())
			}
		}
		if !h.extend(&h.passed, more) {
			return
		}
	}
}
