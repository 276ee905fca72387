package locks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/waitgraph"
)

// MaxRetained is how many names one atomic job may read or change.
const MaxRetained = 250_000

const atomicRemedy = "the atomic job is rolled back; 'dsfs run --retries N' runs it again"

// An Atomic is a job that retains every hold that its members take on a dataset:
// its own hold grows by their claims.
type Atomic interface {
	// Outside reports whether a dataset is no part of the job's transaction.
	Outside(name string) bool
	// Scoped reports whether the transaction covers only some directories. Such a job
	// is not ended by a deadlock.
	Scoped() bool
	// Doom says why the job cannot end normally, and what it was refused. It
	// returns once no member can act on that refusal.
	Doom(cause error, wanted []enq.Claim)
	// Members says how to find the job's processes once its anchor is dead.
	Members() proc.Members
}

// A retainer is the hold of an atomic job.
type retainer struct {
	hold   *Hold
	job    Atomic
	anchor proc.ID
}

// retainers has the atomic jobs of this host. Its mutex is of level 3.
type retainers struct {
	// count spares a mount that has none the mutex, and the reading of /proc.
	count    atomic.Int32
	lineages proc.Lineages

	mu      sync.Mutex
	anchors proc.Anchors[retainer]
	byToken map[enq.Token]retainer
}

// Retain makes a granted job atomic for a process and its descendants, until
// stop is called.
func (h *Hold) Retain(anchor proc.ID, job Atomic) (stop func()) {
	t, r := &h.s.retainers, retainer{h, job, anchor}
	h.update(func(st *waitgraph.State) { st.Grows = true })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.anchors.Add(anchor, r)
	if t.byToken == nil {
		t.byToken = map[enq.Token]retainer{}
	}
	t.byToken[h.Token()] = r
	t.count.Add(1)
	return sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.anchors.Remove(anchor, r)
		delete(t.byToken, h.Token())
		t.count.Add(-1)
	})
}

// AnyAtomic reports whether this host runs an atomic job.
func (s *Service) AnyAtomic() bool { return s.retainers.count.Load() > 0 }

// AtomicOf returns the innermost atomic job that a party is a member of, or nil.
func (s *Service) AtomicOf(p Party) Atomic {
	if around := s.retainersOf(p); len(around) > 0 {
		return around[0].job
	}
	return nil
}

// AtomicHolding returns the innermost atomic job of this host that holds a dataset OLD, or nil.
func (s *Service) AtomicHolding(name string) Atomic {
	if !s.AnyAtomic() {
		return nil
	}
	t := &s.retainers
	writers := s.table.Manager().Writers(s.dataset(name), false)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range slices.Backward(writers) {
		if r, found := t.byToken[e.Token()]; found {
			return r.job
		}
	}
	return nil
}

// retainersOf returns the atomic jobs around a party, innermost first.
func (s *Service) retainersOf(p Party) []retainer {
	if !s.AnyAtomic() || p.Process().PID == 0 {
		return nil
	}
	t := &s.retainers
	lineage := t.lineageOf(p.Process())
	t.mu.Lock()
	defer t.mu.Unlock()
	around := t.anchors.Around(lineage)
	slices.SortFunc(around, func(a, b retainer) int { return cmp.Compare(b.hold.node.Seq, a.hold.node.Seq) })
	return around
}

// lineageOf returns a process and its ancestors, and then the dead anchors of its jobs.
// A script runs on for a moment after its 'dsfs run' is killed, with a new parent, and
// the rollback must undo that moment too.
func (t *retainers) lineageOf(process proc.ID) []proc.ID {
	return t.lineages.Mended(process, func(lineage []proc.ID) []proc.ID {
		t.mu.Lock()
		all := slices.Collect(maps.Values(t.byToken))
		t.mu.Unlock()
		for _, r := range all {
			if !slices.Contains(lineage, r.anchor) && r.anchor.Dying() && r.job.Members().Include(lineage) {
				lineage = append(lineage, r.anchor)
			}
		}
		return lineage
	})
}

// enterRetainers returns what a new request is inside by way of its atomic jobs.
// Most of their requests are for what they have already, and so need no analysis.
func (h *Hold) enterRetainers() (relations enq.Relations) {
	for _, r := range h.retainers {
		if r.hold.entry.Overlaps(h.request.Claims) {
			relations.Inside = append(append(relations.Inside, r.hold.Token()), r.hold.graphState().Inside...)
		}
	}
	if len(relations.Inside) > 0 {
		h.update(func(st *waitgraph.State) { st.Inside = relations.Inside })
	}
	return relations
}

// retain adds the claims of a request that has just been granted to its atomic jobs.
func (h *Hold) retain() {
	for _, r := range h.retainers {
		claims := slices.DeleteFunc(slices.Clone(h.request.Claims), func(c enq.Claim) bool {
			name := nameOf(c)
			covered := slices.ContainsFunc(r.hold.entry.Over(c.Resource), func(has enq.Claim) bool { return has.Mode >= c.Mode })
			return name == "" || covered || r.job.Outside(name)
		})
		if err := r.hold.grow(claims); err != nil {
			r.job.Doom(err, nil)
		}
	}
}

// grow adds claims that the caller holds by other means.
func (h *Hold) grow(claims []enq.Claim) error {
	if len(claims) == 0 {
		return nil
	}
	if h.entry.Size() >= MaxRetained {
		return fault.New(syscall.ENOLCK, fmt.Sprintf("it has used %d files, which is the limit for an atomic job; split it into several jobs, "+
			"declare a directory that it only reads with --shr, or leave scratch files out with --keep", MaxRetained))
	}
	h.saveGrowth(claims)
	return h.s.table.Extend(h.entry, claims)
}

// outermost returns the atomic job that a deadlock of the request must end, or nil.
// Ending an inner one would free nothing, since those around it retain its holds.
func (h *Hold) outermost() *retainer {
	for i, r := range slices.Backward(h.retainers) {
		if !r.job.Scoped() {
			return &h.retainers[i]
		}
	}
	return nil
}

// atomicVictim returns the waiter of the youngest atomic job in a cycle, or else
// usual. Such a job loses nothing by a deadlock, since it is rolled back.
func atomicVictim(cycle []*Hold, usual *Hold) *Hold {
	victim, youngest := usual, uint64(0)
	for _, h := range cycle {
		if job := h.outermost(); job != nil && !h.entry.Held() && job.hold.node.Seq > youngest {
			victim, youngest = h, job.hold.node.Seq
		}
	}
	return victim
}

// waitsForOwnJob reports whether a cycle has a waiter whose own atomic job seems to
// block it. The job has grown since the waiter's analysis, and the next will let it in.
func (s *Service) waitsForOwnJob(cycle []enq.Token) bool {
	for i, token := range cycle {
		h, next := s.find(token), cycle[(i+1)%len(cycle)]
		if h != nil && !h.entry.Held() && slices.ContainsFunc(h.retainers, func(r retainer) bool { return r.hold.Token() == next }) {
			return true
		}
	}
	return false
}

// endsAcrossHosts reports whether h is to be the victim of a cycle that passes
// through another host. Only an atomic job or a rewrite is, since those lose nothing.
func (h *Hold) endsAcrossHosts(a *waitgraph.Analysis, cycle []enq.Token) bool {
	return (h.outermost() != nil || a.Rewrites) && slices.ContainsFunc(cycle, func(t enq.Token) bool { return !strings.HasPrefix(string(t), h.s.opts.TokenPrefix) })
}

// doom ends the atomic job of a waiter that is about to fail. The request leaves
// its queue only afterwards, so that its program never sees the error.
func (h *Hold) doom(cause error) {
	if h.queued() {
		h.outermost().job.Doom(cause, h.request.Claims)
	}
}
