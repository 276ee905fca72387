package locks

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/fault"
)

// A Kind is what a request is for, which decides what holds it is inside.
type Kind uint8

const (
	// Open is an open of a dataset or of a named enqueue.
	Open Kind = iota
	// FileCall is a rename, link, truncate or unlink. It is inside the opens
	// of its own process.
	FileCall
	// DirectoryCall is a rename or removal of a directory. It is inside every
	// open, since those follow it, and so waits only for jobs.
	DirectoryCall
	// Job is the request of a process that does nothing else while it waits.
	Job
	// Item is a job that its submitter does not stop to wait for.
	Item
)

func (k Kind) isJob() bool { return k == Job || k == Item }

// A Request asks for claims on behalf of a party.
type Request struct {
	Kind   Kind
	Party  Party
	Claims []enq.Claim
	// Policy, if set, overrides those of the party's jobs and of the mount. A
	// job takes no other, and passes its own on to its members' opens.
	Policy Policy
	// Job and Command describe a job.
	Job, Command string
	// Writes keeps the hold from being downgraded.
	Writes bool
	// Nonblock is set for an open with O_NONBLOCK.
	Nonblock bool

	named, imposed bool
}

// Submit queues a request, and returns it granted or waiting. It fails with
// EAGAIN if the request may not wait, and EDEADLK if it would wait for ever.
func (s *Service) Submit(r Request) (*Hold, error) { return s.submit(r, nil) }

// Obtain is Submit and then Wait, for a named enqueue.
func (s *Service) Obtain(w Waiter, r Request) (*Hold, error) {
	r.named = true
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
	h, err := s.register(r)
	if err != nil {
		return nil, err
	}
	h.parent = parent
	submitted := false
	defer func() { // also on a panic
		if !submitted {
			h.Release()
		}
		close(h.judged)
	}()
	entry, lease, err := s.table.Submit(enq.Request{Claims: r.Claims, Owner: h.owner(), Token: h.token})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	h.entry, h.lease = entry, lease
	if lease != Forever {
		s.byLease.add(lease, h)
	}
	anyDead := len(s.byLease) > 1
	s.mu.Unlock()
	if anyDead && lease != Forever {
		if err := h.checkNotInsideDead(); err != nil {
			return nil, err
		}
	}
	if !h.granted() {
		if err := h.contend(); err != nil {
			return nil, err
		}
	}
	submitted = true
	return h, nil
}

func (s *Service) register(r Request) (*Hold, error) {
	h := &Hold{s: s, request: r, seq: s.seq.Add(1), judged: make(chan struct{})}
	h.token = enq.Token(s.opts.TokenPrefix + strconv.FormatUint(h.seq, 10))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, errStopped
	}
	if s.usage[r.Party.UID]+len(r.Claims) > maxPerUser {
		return nil, fault.New(syscall.ENOLCK, fmt.Sprintf("user %d has reached the limit of %d enqueues; find the runaway with 'dsfs locks'", r.Party.UID, maxPerUser))
	}
	s.usage[r.Party.UID] += len(r.Claims)
	s.holds[h.token] = h
	return h, nil
}

// Impose records the hold of a process that the daemon did not admit.
func (s *Service) Impose(claims []enq.Claim, description string) (*Hold, error) {
	h, err := s.register(Request{Claims: claims, Command: description, Writes: true, imposed: true})
	if err != nil {
		return nil, err
	}
	defer close(h.judged)
	entry, err := s.table.Manager().Impose(enq.Request{Claims: claims, Owner: h.owner(), Token: h.token})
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

// contend takes a request that was not granted at once to its grant, its
// refusal or the start of its wait.
func (h *Hold) contend() error {
	s := h.s
	// The usual contention is a job's member with the job, which is cheap to see.
	a := s.newAnalysis(h)
	if len(a.Inside) > 0 {
		if h.relate(a); h.granted() {
			return nil
		}
	}
	s.mount.Settle()
	if h.granted() {
		return nil
	}
	a.examine()
	for _, job := range a.jobs {
		h.jobPolicy = cmp.Or(h.jobPolicy, job.request.Policy)
	}
	if h.observed() {
		a.Pins = nil
		if h.relate(a); !h.granted() {
			h.observe()
		}
	} else if h.policy().NoWait {
		a.Pins = nil // it will not wait, so it must make no one a victim
		h.relate(a)
		h.awaitJudgements()
		s.table.Settle(h.entry)
		if err := h.busy("is busy"); s.table.Withdraw(h.entry) {
			s.metrics.refusals.Add(1)
			return err
		}
	} else if err := h.judge(a); err != nil {
		return err
	}
	if !h.granted() {
		return h.beginWait(a.unsure)
	}
	return nil
}

func (h *Hold) relate(a *analysis) {
	h.s.mu.Lock()
	h.inside = a.Inside
	h.s.mu.Unlock()
	h.relating.Lock()
	defer h.relating.Unlock()
	h.relations = a.Relations
	h.sendRelations()
}

// awaitJudgements waits out the earlier requests that block h but may never
// wait, so that one refusal does not cause another.
func (h *Hold) awaitJudgements() {
	for _, token := range h.blockers() {
		h.s.mu.Lock()
		other := h.s.holds[token]
		h.s.mu.Unlock()
		if other != nil && other.seq < h.seq {
			<-other.judged
		}
	}
}

func (h *Hold) blockers() []enq.Token {
	var tokens []enq.Token
	for _, row := range h.entry.Rows() {
		tokens = append(tokens, row.BlockedBy...)
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}

// judge applies an analysis, and breaks the certain cycles on this host that pass
// through h. It fails if h is the victim.
func (h *Hold) judge(a *analysis) error {
	s := h.s
	s.judging.Lock()
	defer s.judging.Unlock()
	h.relate(a)
	h.examined = true
	for {
		cycle := h.entry.Deadlock()
		if cycle == nil || !cycle.Certain {
			return nil
		}
		victim := h.victim(cycle, a)
		if victim == nil {
			return nil
		}
		logged, told := s.viewAsRoot().cycle(*cycle), s.View(victim.request.Party.Caller).cycle(*cycle)
		err := fault.New(syscall.EDEADLK, "deadlock: "+told.Description+"; "+declareRemedy)
		if !victim.abort(err, EventDeadlock) {
			return nil
		}
		s.metrics.deadlocks.Add(1)
		s.opts.Log.Warn("deadlock broken", "victim", victim.token, "cycle", logged.Description)
		if victim == h {
			return err
		}
	}
}

// victim returns the request that closed a cycle through h, or nil if the cycle
// is not to be broken now. The caller has s.judging.
func (h *Hold) victim(cycle *enq.Cycle, a *analysis) *Hold {
	members := make([]*Hold, len(cycle.Tokens))
	for i, token := range cycle.Tokens {
		if members[i] = h.s.find(token); members[i] == nil {
			return nil
		}
	}
	for i, other := range members {
		if !other.examined && !members[(i+1)%len(members)].pins(other.token) {
			a.unsure = true // it may prove to be inside the hold that it seems to wait for
			return nil
		}
	}
	// Requests are not judged in order. If a later one has queued behind h, that
	// closed the cycle, and h may well hold nothing.
	victim := h
	for _, behind := range slices.Backward(members[1:]) {
		if behind.entry.Held() || behind.seq < victim.seq {
			break
		}
		victim = behind
	}
	return victim
}

// pins reports whether h waits, and certainly pins a hold.
func (h *Hold) pins(hold enq.Token) bool {
	rows := h.entry.Rows()
	return len(rows) > 0 && slices.Contains(rows[0].Pins, enq.Pin{Hold: hold, Certain: true})
}

// busy returns EAGAIN, for a job with a message that names who is in its way.
func (h *Hold) busy(predicate string) error {
	if !h.request.Kind.isJob() {
		return syscall.EAGAIN
	}
	return fault.New(syscall.EAGAIN, h.s.View(h.request.Party.Caller).obstacle(h, predicate))
}

func invalid(message string) error { return fault.New(syscall.EINVAL, message) }

func seconds(d time.Duration) string { return d.Round(time.Millisecond).String() }
