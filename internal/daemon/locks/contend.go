package locks

import (
	"slices"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/waitgraph"
)

// contend takes a request that was not granted at once to its grant, its
// refusal or the start of its wait.
func (h *Hold) contend() error {
	s := h.s
	// The usual contention is a job's member with the job, which is cheap to see.
	a := s.graph.Analyze(&h.node)
	for _, job := range a.Jobs {
		if job := s.find(job.Token); job != nil {
			s.mu.Lock()
			h.jobs = append(h.jobs, job)
			s.mu.Unlock()
		}
	}
	if len(a.Inside) > 0 {
		h.relate(a.Relations)
		if h.granted() {
			return nil
		}
	}
	obstacles := s.graph.Obstacles(h.Token())
	s.awaitCloses(obstacles...)
	if h.granted() {
		return nil
	}
	if h.passSpared() && h.granted() {
		return nil
	}
	if h.passOutOfReach() && h.granted() {
		return nil
	}
	a.AddOpens(true)
	h.addFamily(a)
	observed, noWait := h.observed(), h.policy().NoWait
	if observed || noWait {
		a.Pins = slices.Clone(a.Pins)
		for i := range a.Pins {
			a.Pins[i].Certain = false // it will not wait, so it must make no one a victim
		}
	}
	if err := h.judge(a); err != nil || h.granted() {
		return err
	}
	h.advance()
	h.enterOwnHolds(a)
	h.passLockFilePeers()
	// An inherited waiter has had this look, and the watcher will repeat it once for its whole queue.
	if h.announced != EventWait && h.queued() && h.opensToWrite() && h.isLockFile(obstacles, s.inspector.Look()) {
		h.joinLockFile()
	}
	switch {
	case h.granted():
		return nil
	case observed:
		h.observe()
	case noWait:
		h.awaitJudgements()
		s.table.Settle(h.entry)
		if err := h.busy("is busy"); s.table.Withdraw(h.entry) {
			s.metrics.Refusals.Add(1)
			return err
		}
	}
	if h.granted() {
		return nil
	}
	return h.beginWait(a)
}

// awaitCloses waits for the release of those of the holds whose files have been closed.
func (s *Service) awaitCloses(holds ...enq.Token) {
	var inodes []uint64
	for _, token := range holds {
		if _, state := s.graph.Find(token); state.File.Inode != 0 {
			inodes = append(inodes, state.File.Inode)
		}
	}
	slices.Sort(inodes)
	s.mount.SettleFiles(slices.Compact(inodes))
}

// relate replaces what an earlier analysis found.
func (h *Hold) relate(r enq.Relations) {
	h.relating.Lock()
	defer h.relating.Unlock()
	h.relations = r
	h.sendRelations()
}

// letInside puts a waiter inside more holds, and reports whether any was new.
func (h *Hold) letInside(holds []enq.Token) bool { return h.extend(&h.admitted, holds) }

func (h *Hold) extend(list *[]enq.Token, holds []enq.Token) bool {
	h.relating.Lock()
	defer h.relating.Unlock()
	before := len(*list)
	*list = append(*list, holds...)
	slices.Sort(*list)
	*list = slices.Compact(*list)
	if len(*list) == before {
		return false
	}
	h.sendRelations()
	return true
}

// sendRelations tells the graph and the table. The caller has h.relating.
func (h *Hold) sendRelations() {
	inside := slices.Concat(h.relations.Inside, h.admitted)
	h.update(func(st *waitgraph.State) { st.Inside = inside })
	h.s.table.Relate(h.entry, enq.Relations{Inside: slices.Concat(inside, h.passed), Pins: h.relations.Pins})
}

// awaitJudgements waits out the earlier requests that block h but may never
// wait, so that one refusal does not cause another. It gives up on any that is
// held up itself.
func (h *Hold) awaitJudgements() {
	holds, waiters := h.s.graph.Blockers(h.Token())
	patience := time.After(time.Second)
	for _, e := range slices.Concat(holds, waiters) {
		h.s.mu.Lock()
		other := h.s.holds[e.Token()]
		h.s.mu.Unlock()
		if other == nil || other.node.Seq > h.node.Seq {
			continue
		}
		select {
		case <-other.judged:
		case <-patience:
			return
		}
	}
}

// busy returns EAGAIN, for a job with a message that names who is in its way.
func (h *Hold) busy(predicate string) error {
	if !h.request.Kind.IsJob() {
		return syscall.EAGAIN
	}
	return fault.New(syscall.EAGAIN, h.s.View(h.request.Party.Caller).Obstacle(h.Token(), predicate))
}
