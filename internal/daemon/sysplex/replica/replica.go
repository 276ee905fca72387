// Package replica is one host's copy of a sysplex's lock table: a state machine
// over an enqueue manager, which knows nothing of etcd.
//
// Replicas that apply the same ops in the same order make the same grants. One
// that has missed some ops restores what another saved, and agrees from then on.
// The manager may also have local requests, so long as none is of scope Systems.
package replica

import (
	"cmp"
	"maps"
	"slices"

	"dsfs/enq"
)

// A Replica is not safe for concurrent use, though its manager is.
type Replica struct {
	manager  *enq.Manager
	entries  map[enq.Token]*Entry
	arrivals uint64
	// waited has the waiters, and some that have since been granted.
	waited map[*Entry]bool
}

// An Entry is a request in the table.
type Entry struct {
	*enq.Enqueue
	arrival uint64
	// relations are as the manager has them, and count only while it waits.
	relations enq.Relations
	withdrawn bool
}

// Withdrawn reports whether the request left the table without a grant.
func (e *Entry) Withdrawn() bool { return e.withdrawn }

// Related reports whether the request has just these relations.
func (e *Entry) Related(r enq.Relations) bool {
	return slices.Equal(e.relations.Inside, r.Inside) && slices.Equal(e.relations.Pins, r.Pins)
}

// New returns an empty replica.
func New(manager *enq.Manager) *Replica {
	return &Replica{manager: manager, entries: map[enq.Token]*Entry{}, waited: map[*Entry]bool{}}
}

// Find returns the request that has the token, or nil.
func (r *Replica) Find(token enq.Token) *Entry { return r.entries[token] }

// Systems returns the systems that have requests.
func (r *Replica) Systems() map[string]bool {
	systems := map[string]bool{}
	for _, e := range r.entries {
		systems[e.Owner().System] = true
	}
	return systems
}

// Tokens returns those of a system's requests.
func (r *Replica) Tokens(system string) (tokens []enq.Token) {
	for token, e := range r.entries {
		if e.Owner().System == system {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// Contended reports whether any request waits.
func (r *Replica) Contended() bool {
	for e := range r.waited {
		if !e.Held() {
			return true
		}
		delete(r.waited, e)
	}
	return false
}

// Apply makes one change. An op that is malformed, or that comes too late for
// its request, does nothing, on every replica alike.
func (r *Replica) Apply(op Op) {
	request, e := op.unpack(), r.entries[op.Token]
	switch {
	case op.Verb == Submit:
		r.add(r.manager.Submit, request)
	case op.Verb == Purge:
		r.purge(request.Owner.System)
	case e == nil:
	case op.Verb == Relate:
		r.relate(e, request.Relations)
	case op.Verb == Rebind:
		_ = e.Rebind(request.Claims) // its sender can see whether it took
	case op.Verb == Extend:
		_ = e.Extend(request.Claims) // likewise
	case op.Verb == Release, op.Verb == Withdraw && !e.Held():
		r.remove(e)
	}
}

func (r *Replica) add(submit func(enq.Request) (*enq.Enqueue, error), request enq.Request) {
	request.Relations = r.effective(request.Relations)
	if e, err := submit(request); err == nil {
		r.arrivals++
		entry := &Entry{Enqueue: e, arrival: r.arrivals, relations: request.Relations}
		r.entries[e.Token()] = entry
		if !e.Held() {
			r.waited[entry] = true
		}
	}
}

func (r *Replica) relate(e *Entry, relations enq.Relations) {
	e.relations = r.effective(relations)
	e.Relate(e.relations)
}

// effective leaves out the waiters that a request claims to be inside, as the
// manager does. Saved with them, it could come back inside what is by then a hold.
func (r *Replica) effective(relations enq.Relations) enq.Relations {
	relations.Inside = slices.DeleteFunc(slices.Clone(relations.Inside), func(t enq.Token) bool {
		e := r.entries[t]
		return e != nil && !e.Held()
	})
	return relations
}

func (r *Replica) remove(e *Entry) {
	e.withdrawn = !e.Held()
	e.Release()
	delete(r.entries, e.Token())
	delete(r.waited, e)
}

// purge goes from the newest, so as to grant few of the requests that it is
// about to remove.
func (r *Replica) purge(system string) {
	for _, e := range slices.Backward(r.inOrder()) {
		if e.Owner().System == system {
			r.remove(e)
		}
	}
}

func (r *Replica) inOrder() []*Entry {
	return slices.SortedFunc(maps.Values(r.entries), func(a, b *Entry) int { return cmp.Compare(a.arrival, b.arrival) })
}
