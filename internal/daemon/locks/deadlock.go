package locks

import (
	"slices"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/lockview"
	"dsfs/internal/daemon/waitgraph"
)

// judge applies an analysis, and breaks the certain cycles on this host that pass
// through h. It fails if h is the victim.
func (h *Hold) judge(a *waitgraph.Analysis) error {
	h.relate(a.Relations)
	for {
		cycle, victim, chosen := h.chooseVictim(a)
		if victim == nil {
			return nil
		}
		if !chosen {
			<-victim.entry.Done() // whoever chose it is withdrawing it
			continue
		}
		err := victim.failDeadlocked(func(v *lockview.View) (string, string) { return v.Deadlock(*cycle) })
		if err == nil || victim == h {
			return err
		}
	}
}

// chooseVictim returns a certain cycle through h and its victim, or no victim if
// none is to be broken now. chosen is false if the cycle had a victim already.
func (h *Hold) chooseVictim(a *waitgraph.Analysis) (cycle *enq.Cycle, victim *Hold, chosen bool) {
	h.s.judging.Lock()
	defer h.s.judging.Unlock()
	h.examined = true
	cycle = h.entry.Deadlock()
	if cycle == nil || !cycle.Certain || h.s.waitsForOwnJob(cycle.Tokens) {
		return nil, nil, false
	}
	if h.endsAcrossHosts(a, cycle.Tokens) {
		return cycle, h, true
	}
	members := make([]*Hold, len(cycle.Tokens))
	for i, token := range cycle.Tokens {
		members[i] = h.s.find(token)
		if members[i] == nil {
			return nil, nil, false
		}
	}
	for i, other := range members {
		if other.isVictim && !other.entry.Held() {
			return cycle, other, false
		}
		if !other.examined && !members[(i+1)%len(members)].pins(other.Token()) {
			a.Unsure = true // it may prove to be inside the hold that it seems to wait for
			return nil, nil, false
		}
	}
	victim = atomicVictim(members, h)
	victim.isVictim = true
	return cycle, victim, true
}

// pins reports whether h waits, and certainly pins a hold.
func (h *Hold) pins(hold enq.Token) bool {
	rows := h.entry.Rows()
	return len(rows) > 0 && slices.Contains(rows[0].Pins, enq.Pin{Hold: hold, Certain: true})
}

// failDeadlocked ends a wait with EDEADLK, and returns that error. It returns nil
// if the wait had ended already. explain words the cause for a viewer.
func (h *Hold) failDeadlocked(explain func(*lockview.View) (description, prevention string)) error {
	s, root := h.s, h.s.viewAsRoot()
	report := h.report(root, EventDeadlock)
	logged, remedy := explain(root)
	told, prevention := explain(s.View(h.request.Party.Caller))
	err := fault.New(syscall.EDEADLK, "deadlock: "+told+"; "+prevention)
	if h.outermost() != nil {
		remedy = atomicRemedy
		h.doom(fault.New(syscall.EDEADLK, "deadlock: "+told))
	}
	// The member may exit, and its job end, as soon as the wait does.
	s.mu.Lock()
	for _, job := range h.jobs {
		if job.request.Party.UID == h.request.Party.UID && !h.entry.Held() {
			job.deadlock = err
		}
	}
	s.mu.Unlock()
	for _, job := range h.jobs {
		job.save()
	}
	if !h.abort(err, EventDeadlock) {
		return nil
	}
	s.metrics.Deadlocks.Add(1)
	s.opts.Log.Warn("deadlock broken", "victim", h.Token(), "cycle", logged, "remedy", remedy)
	report.Evidence = logged
	s.tell(report)
	return err
}

// Deadlocked returns the last EDEADLK that a member of a job was given, or nil.
// The member itself sees only the errno.
func (h *Hold) Deadlocked() error {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	return h.deadlock
}
