package locks

import (
	"slices"

	"dsfs/enq"
	"dsfs/internal/rules"
)

// Rules returns the rules in force.
func (s *Service) Rules() *rules.Set { return s.rules.Load() }

// Settings returns the settings in force.
func (s *Service) Settings() rules.Settings { return *s.settings.Load() }

// Exempt reports whether the calls on a dataset take no enqueue.
func (s *Service) Exempt(name string) bool { return s.Rules().Match(rules.Exempt, name) }

// SetRules replaces the rules, for the present holds and waiters too.
func (s *Service) SetRules(set *rules.Set) {
	s.rules.Store(set)
	if set.Has(rules.Exempt) {
		for _, h := range s.matching(func(h *Hold) bool { return h.file.inode != 0 && !h.request.named }) {
			if slices.ContainsFunc(datasets(h.Claims()), s.Exempt) {
				go h.Release() // in a sysplex this waits for etcd
			}
		}
	}
	s.reconsider()
}

// SetSettings replaces the settings, for the present waiters too.
func (s *Service) SetSettings(settings rules.Settings) {
	s.settings.Store(&settings)
	s.reconsider()
}

// matching returns the requests that pass a test, which runs under s.mu.
func (s *Service) matching(test func(*Hold) bool) (found []*Hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.holds {
		if test(h) {
			found = append(found, h)
		}
	}
	return found
}

func (s *Service) waiters() []*Hold {
	return s.matching(func(h *Hold) bool { return h.state == waiting })
}

func (s *Service) reconsider() {
	for _, h := range s.waiters() {
		go h.reconsider()
	}
}

// reconsider applies the rules and settings in force to a waiter.
func (h *Hold) reconsider() {
	switch {
	case h.isCall() && slices.ContainsFunc(datasets(h.request.Claims), h.s.Exempt):
		h.pass(h.s.Exempt)
	case h.observed():
		h.observe()
	case h.policy().NoWait:
		if h.abort(h.busy("is busy"), EventCancel) {
			h.s.metrics.refusals.Add(1)
		}
	default:
		h.setTimeout()
	}
}

// isCall reports whether dsfs made the request for a program's ordinary call.
// Jobs and named enqueues ask for their locks, so no rule lets them off.
func (h *Hold) isCall() bool {
	return !h.request.Kind.isJob() && !h.request.named && h.parent == nil
}

func (h *Hold) observed() bool {
	return h.isCall() && h.s.Settings().OnContention == rules.ContentionObserve
}

// policy returns the first that is set of the request's own, its jobs' from
// the innermost out, and the mount's.
func (h *Hold) policy() Policy {
	if h.request.Kind.isJob() || h.request.Policy != (Policy{}) {
		return h.request.Policy
	}
	settings := h.s.Settings()
	if h.request.Nonblock && settings.Nonblock == rules.NonblockFail {
		return Policy{NoWait: true}
	}
	if h.jobPolicy != (Policy{}) {
		return h.jobPolicy
	}
	return Policy{NoWait: settings.OnContention == rules.ContentionFail, Timeout: settings.WaitTimeout}
}

// observe reports the wait that the request would have, and lets it pass.
func (h *Hold) observe() {
	report := h.report(EventObserved)
	h.pass(func(string) bool { return true })
	if len(report.Blockers) > 0 {
		h.s.tell(report)
	}
}

// pass takes a request past all waiters, and past the holds on the names that
// are free. It does not pass a survivor, since fs would only ask again.
func (h *Hold) pass(free func(name string) bool) {
	var passable []enq.Resource
	for _, c := range h.request.Claims {
		if c.QName == inodeQName && free(c.Label) || c.QName == enq.DatasetQName && free(c.RName) {
			passable = append(passable, c.Resource)
		}
	}
	// No other request is inside this token, so none precedes this one.
	more := []enq.Token{overtaking + " " + h.token}
	// Another hold may be granted between the look and the change.
	for first := true; !h.entry.Held(); first, more = false, nil {
		for _, e := range h.s.table.Manager().Holders(0, passable...) {
			if other := h.s.find(e.Token()); other == nil || !other.request.imposed {
				more = append(more, e.Token())
			}
		}
		if !h.admit(more) && !first {
			return
		}
	}
}

// admit puts a waiter inside more holds, and reports whether any was new.
func (h *Hold) admit(holds []enq.Token) bool {
	h.relating.Lock()
	defer h.relating.Unlock()
	before := len(h.admitted)
	h.admitted = append(h.admitted, holds...)
	slices.Sort(h.admitted)
	if h.admitted = slices.Compact(h.admitted); len(h.admitted) == before {
		return false
	}
	h.sendRelations()
	return true
}

// sendRelations tells the table all that is known. The caller has h.relating.
func (h *Hold) sendRelations() {
	h.s.table.Relate(h.entry, enq.Relations{Inside: slices.Concat(h.relations.Inside, h.admitted), Pins: h.relations.Pins})
}
