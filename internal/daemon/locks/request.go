package locks

import (
	"fmt"
	"strconv"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/waitgraph"
)

// A Kind is what a request is for, which decides what holds it is inside.
type Kind = waitgraph.Kind

// The kinds of request, which package waitgraph describes.
const (
	Open          = waitgraph.Open
	FileCall      = waitgraph.FileCall
	DirectoryCall = waitgraph.DirectoryCall
	Job           = waitgraph.Job
	Item          = waitgraph.Item
)

// The effects of a FileCall that leaves content alone.
const (
	MovesName = waitgraph.MovesName
	AddsName  = waitgraph.AddsName
)

// A Request asks for claims on behalf of a party.
type Request struct {
	Kind   Kind
	Effect waitgraph.Effect
	Party  Party
	Claims []enq.Claim
	// Policy, if set, overrides those of the party's jobs and of the mount. A
	// job takes no other, and passes its own on to its members' opens.
	Policy Policy
	// Job and Command describe a job.
	Job, Command string
	// Writes keeps the hold from being downgraded.
	Writes bool
	// Flags are those of an open.
	Flags int

	// Private is set for a create such as mkstemp makes.
	Private bool
	// Named is set for an open of .ctl/enq, whose maker asks for the enqueue itself.
	// No rule or setting lets it past a hold, and no self-wait enters it.
	Named bool
	// Resumes names an inherited request, whose place this one takes if it asks for the same.
	Resumes enq.Token

	// reach says which datasets the party could use. It is nil for all.
	reach func(name string) bool
	// imposed is set for a survivor's hold.
	imposed bool
	// open is set if the file is open already, so that the request passes every hold.
	open bool
}

// Submit queues a request, and returns it granted or waiting. It fails with
// EAGAIN if the request may not wait, and EDEADLK if it would wait for ever.
func (s *Service) Submit(r Request) (*Hold, error) { return s.submit(r, nil) }

// Obtain is Submit and then Wait.
func (s *Service) Obtain(w Waiter, r Request) (*Hold, error) {
	h, err := s.Submit(r)
	if err == nil {
		err = h.Wait(w)
	}
	if err != nil {
		return nil, err
	}
	return h, nil
}

// submit queues a request that, if parent is set, will add to that hold.
func (s *Service) submit(r Request, parent *Hold) (*Hold, error) {
	old := s.heirloomFor(r)
	if !r.Party.described() && old == nil {
		if h := s.obtainUndescribed(r, parent); h != nil {
			return h, nil
		}
	}
	if !r.Party.described() {
		r.Party = s.Describe(r.Party.Caller)
	}
	h, err := s.register(r, parent, old)
	if err != nil {
		if old != nil {
			s.drop(old)
		}
		return nil, err
	}
	submitted := false
	defer func() { // also on a panic
		if !submitted {
			h.Release()
		}
		close(h.judged)
	}()
	entry, lease, err := h.enqueue(old)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	h.setEntry(entry, lease)
	anyDead := len(s.byLease) > 1
	s.mu.Unlock()
	if anyDead && lease != Forever {
		if err := h.checkNotInsideDead(); err != nil {
			return nil, err
		}
	}
	if r.open {
		h.pass(func(string) bool { return true })
	}
	if !h.granted() {
		h.save()
		if err := h.contend(); err != nil {
			return nil, err
		}
	}
	submitted = true
	return h, nil
}

// enqueue puts a request in the table, or gives it the place of an inherited one.
func (h *Hold) enqueue(old *heirloom) (*enq.Enqueue, Lease, error) {
	relations := h.enterRetainers()
	if old == nil {
		return h.s.table.Submit(enq.Request{Claims: h.request.Claims, Owner: h.s.ownerOf(h.request), Token: h.Token(), Relations: relations})
	}
	if old.Held {
		h.update(func(st *waitgraph.State) { st.Inside = old.more.Inside })
	} else if len(relations.Inside) > 0 {
		h.s.table.Relate(old.entry, relations)
	}
	return old.entry, old.lease, nil
}

// setEntry notes the request's place in the table. The caller has s.mu.
func (h *Hold) setEntry(entry *enq.Enqueue, lease Lease) {
	s := h.s
	h.entry, h.lease = entry, lease
	if lease == Forever {
		return
	}
	if s.byLease[lease] == nil {
		s.byLease[lease] = map[*Hold]struct{}{}
	}
	s.byLease[lease][h] = struct{}{}
}

// newHold makes a request, which has the token and the records of old unless that is nil.
func (s *Service) newHold(r Request, parent *Hold, old *heirloom) *Hold {
	r.reach = s.reachOf(r)
	h := &Hold{s: s, request: r, submitted: time.Now(), judged: make(chan struct{}), retainers: s.retainersOf(r.Party)}
	h.node = waitgraph.Request{
		Kind: r.Kind, Effect: r.Effect, Thread: r.Party.thread, Asked: r.Claims, Named: r.Named,
		Job: r.Job, Command: r.Command,
	}
	if parent != nil {
		h.node.Parent = &parent.node
	}
	if old == nil {
		h.node.Seq = s.seq.Add(1)
		h.node.Token = enq.Token(s.opts.TokenPrefix + strconv.FormatUint(h.node.Seq, 10))
	} else {
		h.node.Seq, h.node.Token, h.submitted = old.Seq, old.Token, time.Now().Add(-time.Since(time.Unix(0, old.Since)))
		h.kept.record, h.kept.growth, h.marks = old.record, old.growth, old.marks
		h.announced = EventWait
		if old.Held {
			h.announced = EventGrant
		}
	}
	h.since = h.submitted
	return h
}

// add enters a request in the service. The caller has s.mu.
func (s *Service) add(h *Hold) {
	s.usage[h.request.Party.UID] += len(h.request.Claims)
	s.holds[h.Token()] = h
	s.graph.Add(&h.node)
	if h.marks {
		s.marking.Add(1)
	}
}

func (s *Service) register(r Request, parent *Hold, old *heirloom) (*Hold, error) {
	h := s.newHold(r, parent, old)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, errStopped
	}
	if s.usage[r.Party.UID]+len(r.Claims) > maxPerUser {
		return nil, fault.New(syscall.ENOLCK, fmt.Sprintf("user %d has reached the limit of %d enqueues; find the runaway with 'dsfs locks'", r.Party.UID, maxPerUser))
	}
	s.add(h)
	return h, nil
}

// obtainUndescribed grants a request without reading /proc, or returns nil. Events,
// other hosts and atomic jobs must be told who made it, so with any it does not try.
func (s *Service) obtainUndescribed(r Request, parent *Hold) *Hold {
	if s.opts.Table != nil || s.events.Wanted() || s.AnyAtomic() {
		return nil
	}
	h, _ := s.obtainAtOnce(r, parent, s.table.Manager().TryObtain) // submit will meet any error again
	return h
}

// Impose records the hold of a process that the daemon did not admit.
func (s *Service) Impose(claims []enq.Claim, description string) (*Hold, error) {
	return s.obtainAtOnce(Request{Claims: claims, Command: description, Writes: true, imposed: true}, nil, s.table.Manager().Impose)
}

// obtainAtOnce enters a request in this host's manager alone, by a call that grants it or fails.
func (s *Service) obtainAtOnce(r Request, parent *Hold, obtain func(enq.Request) (*enq.Enqueue, error)) (*Hold, error) {
	h, err := s.register(r, parent, nil)
	if err != nil {
		return nil, err
	}
	defer close(h.judged)
	entry, err := obtain(enq.Request{Claims: r.Claims, Owner: s.ownerOf(r), Token: h.Token()})
	if err != nil {
		h.Release()
		return nil, err
	}
	s.mu.Lock()
	h.entry, h.lease = entry, Forever
	s.mu.Unlock()
	h.granted()
	return h, nil
}
