package locks

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/waitgraph"
)

// A successor first puts the last daemon's requests back in the table, in their order. No
// one owns them yet. A hold's owner, such as an open file, asks for it with Resume. A call
// that is made again just submits its request, and is given the one that its thread had.
// The rest are dropped.

// inheritPatience is the longest that an inherited request waits for its call to be made again.
const inheritPatience = 5 * time.Second

// An heirloom is an inherited request that no one owns yet.
type heirloom struct {
	holdRecord
	more   holdDetails
	record handover.Record
	growth []*handover.Record
	marks  bool
	entry  *enq.Enqueue
	lease  Lease
	// reserved is set if an owner will ask for it by its token.
	reserved bool
}

// inheritance has the heirlooms. Its mutex is of level 3.
type inheritance struct {
	count atomic.Int32

	mu       sync.Mutex
	byToken  map[enq.Token]*heirloom
	byThread map[int][]*heirloom
}

// Inherit restores the last daemon's table. Call it before any request is submitted.
func (s *Service) Inherit() error {
	m := s.opts.Memory
	records, err := handover.Load[holdRecord](m)
	if err != nil {
		return err
	}
	var all []*heirloom
	for _, r := range records {
		all = append(all, &heirloom{holdRecord: r.Value, more: *cmp.Or(r.Value.More, &holdDetails{}), record: r.Record})
	}
	slices.SortFunc(all, func(a, b *heirloom) int { return cmp.Compare(a.Seq, b.Seq) })
	s.inherited.byToken, s.inherited.byThread = map[enq.Token]*heirloom{}, map[int][]*heirloom{}
	// No waiter may be granted before every hold is back, with all that it has grown by.
	if err := s.enterHeirlooms(all, true); err != nil {
		return err
	}
	if err := s.inheritGrowth(); err != nil {
		return err
	}
	return s.enterHeirlooms(all, false)
}

func (s *Service) enterHeirlooms(all []*heirloom, held bool) (err error) {
	t := &s.inherited
	for _, old := range all {
		if old.Held != held {
			continue
		}
		r := enq.Request{Claims: old.claims(), Owner: s.ownerOf(old.request()), Token: old.Token, Since: time.Unix(0, old.Since)}
		old.entry, old.lease, err = s.table.Inherit(r, held)
		if err != nil {
			return fmt.Errorf("restore enqueue %s: %w", old.Token, err)
		}
		t.byToken[old.Token], t.byThread[old.Party.TID] = old, append(t.byThread[old.Party.TID], old)
		t.count.Add(1)
	}
	return nil
}

func (s *Service) inheritGrowth() error {
	records, err := handover.Load[growthRecord](s.opts.Memory)
	for _, r := range records {
		old, claims := s.inherited.byToken[r.Value.Token], claimsOf(r.Value.Claims)
		if old == nil {
			s.opts.Memory.Delete(&r.Record)
			continue
		}
		old.growth = append(old.growth, &r.Record)
		for _, c := range claims {
			_, marked := provisionOf(c)
			old.marks = old.marks || marked
		}
		if lacksAny(old.entry, claims) { // a sysplex's table has them already
			_ = s.table.Extend(old.entry, claims) // it fails only if the hold is lost
		}
	}
	return err
}

func lacksAny(e *enq.Enqueue, claims []enq.Claim) bool {
	return slices.ContainsFunc(claims, func(c enq.Claim) bool {
		return !slices.ContainsFunc(e.Over(c.Resource), func(has enq.Claim) bool {
			return has.Resource == c.Resource && has.Mode >= c.Mode && (has.Label != "" || c.Label == "")
		})
	})
}

func (old *heirloom) claims() []enq.Claim {
	if len(old.more.Claims) > 0 {
		return claimsOf(old.more.Claims)
	}
	return claimsOf(old.Asked)
}

func (old *heirloom) request() Request {
	more := old.more
	return Request{
		Kind: old.Kind, Effect: more.Effect, Party: old.Party.party(), Claims: claimsOf(old.Asked), Policy: more.Policy,
		Job: more.Job, Command: more.Command, Writes: old.Writes, Flags: old.Flags, Private: more.Private, Named: more.Named,
	}
}

// take removes and returns the heirlooms of a thread that are wanted.
func (t *inheritance) take(tid int, wanted func(*heirloom) bool) (taken []*heirloom) {
	t.mu.Lock()
	defer t.mu.Unlock()
	left := slices.DeleteFunc(t.byThread[tid], func(old *heirloom) bool {
		if t.byToken[old.Token] == old && wanted(old) {
			t.remove(old)
			taken = append(taken, old)
		}
		return t.byToken[old.Token] != old
	})
	if t.byThread != nil {
		t.byThread[tid] = left
	}
	return taken
}

// takeToken removes and returns an heirloom, if there is one and it is wanted.
func (t *inheritance) takeToken(token enq.Token, wanted func(*heirloom) bool) *heirloom {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.byToken[token]
	if old == nil || !wanted(old) {
		return nil
	}
	t.remove(old)
	return old
}

func (t *inheritance) remove(old *heirloom) {
	delete(t.byToken, old.Token)
	if t.count.Add(-1) == 0 {
		t.byThread = nil
	}
}

// Resume returns the inherited hold that has a token, or nil if there is none. It is
// nil too if the request was still waiting.
func (s *Service) Resume(token enq.Token) *Hold {
	old := s.inherited.takeToken(token, func(old *heirloom) bool { return old.Held })
	if old == nil {
		return nil
	}
	h, more := s.newHold(old.request(), nil, old), old.more
	for _, token := range more.Jobs {
		if job := s.find(token); job != nil {
			h.jobs = append(h.jobs, job)
		}
	}
	h.unlinked.Store(more.Unlinked)
	s.mu.Lock()
	s.add(h)
	h.setEntry(old.entry, old.lease)
	h.enter(held)
	h.since, h.examined, h.appends = time.Unix(0, old.Since), true, more.Appends
	if more.Misuse != "" {
		h.misuse = errors.New(more.Misuse)
	}
	if more.Deadlock != "" {
		h.deadlock = fault.New(syscall.EDEADLK, more.Deadlock)
	}
	s.mu.Unlock()
	claims := old.claims()
	if now := old.entry.Claims(); len(old.growth) == 0 && len(now) > 0 { // a sysplex's table may have had a change that the record lacks
		claims = now
	}
	h.update(func(st *waitgraph.State) {
		st.Claims, st.Inside, st.Kept, st.LockFile, st.SelfWaited = claims, more.Inside, more.Kept, more.LockFile, more.SelfWaited
	})
	if more.Anchor.PID != 0 {
		s.graph.Anchor(&h.node, more.Anchor)
	}
	close(h.judged)
	return h
}

// ResumeOpenOf is Resume for an open that a thread has been granted, and has not made.
func (s *Service) ResumeOpenOf(tid int) *Hold {
	var token enq.Token
	s.inherited.take(tid, func(old *heirloom) bool {
		if old.Held && old.Kind == Open && !old.reserved {
			token = old.Token
		}
		return false
	})
	return s.Resume(token)
}

// ResumeKept is Resume for all the holds that KeepForRewrite has kept.
func (s *Service) ResumeKept() (holds []*Hold) {
	for _, old := range s.inherited.all() {
		if old.more.Kept {
			holds = append(holds, s.Resume(old.Token))
		}
	}
	return holds
}

func (t *inheritance) all() []*heirloom {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byToken))
}

// Reserve keeps an inherited request for a later Request that Resumes it, and reports
// whether there is one. If none will, call Abandon.
func (s *Service) Reserve(token enq.Token) (found bool) {
	s.inherited.takeToken(token, func(old *heirloom) bool {
		old.reserved, found = true, true
		return false
	})
	return found
}

// Abandon releases an inherited request, unless it has an owner by now.
func (s *Service) Abandon(token enq.Token) {
	if old := s.inherited.takeToken(token, func(*heirloom) bool { return true }); old != nil {
		s.drop(old)
	}
}

// heirloomFor returns the inherited request that a new one repeats, or nil. It drops any
// that the new one could otherwise come to wait for.
func (s *Service) heirloomFor(r Request) (match *heirloom) {
	t := &s.inherited
	if t.count.Load() == 0 {
		return nil
	}
	repeats := func(old *heirloom) bool { return old.Kind == r.Kind && slices.Equal(old.claims(), r.Claims) }
	if r.Resumes != "" {
		match = t.takeToken(r.Resumes, repeats)
		s.Abandon(r.Resumes)
		return match
	}
	// Thread 0 stands for all those that the daemon cannot see.
	others := t.take(r.Party.TID, func(old *heirloom) bool {
		if match == nil && !old.reserved && old.Party.UID == r.Party.UID && repeats(old) {
			match = old
		}
		return old == match || r.Party.TID != 0 && !old.reserved && waitgraph.Overlap(old.claims(), r.Claims)
	})
	for _, old := range others {
		if old != match {
			s.drop(old)
		}
	}
	return match
}

// DropUnowned releases the inherited requests that no one has asked for, but for those of
// the threads whose calls will be made again. DropUnownedOf is to follow each such call.
func (s *Service) DropUnowned(returning map[int]bool) {
	dropAll := func(spared map[int]bool) {
		for _, old := range s.inherited.all() {
			if !spared[old.Party.TID] && s.inherited.takeToken(old.Token, func(old *heirloom) bool { return !old.reserved }) != nil {
				s.drop(old)
			}
		}
	}
	dropAll(returning)
	time.AfterFunc(inheritPatience, func() { dropAll(nil) })
}

// DropUnownedOf releases the inherited requests that a thread has not asked for again.
func (s *Service) DropUnownedOf(tid int) {
	if s.inherited.count.Load() == 0 || tid == 0 {
		return
	}
	for _, old := range s.inherited.take(tid, func(old *heirloom) bool { return !old.reserved }) {
		s.drop(old)
	}
}

func (s *Service) drop(old *heirloom) {
	k := kept{record: old.record, growth: old.growth}
	k.forget(s.opts.Memory)
	s.table.Release(old.entry)
}
