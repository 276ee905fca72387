package replica

import (
	"slices"

	"dsfs/enq"
)

// Save returns all that later grants depend on, in order of arrival.
func (r *Replica) Save() []Request {
	saved := make([]Request, 0, len(r.entries))
	for _, e := range r.inOrder() {
		request := enq.Request{Token: e.Token(), Owner: e.Owner(), Claims: e.Claims()}
		if rows := e.Rows(); len(rows) > 0 {
			request.Since = rows[0].Since
		}
		held := e.Held()
		if !held {
			request.Relations = e.relations
		}
		packed := pack(request)
		packed.Held = held
		saved = append(saved, packed)
	}
	return saved
}

// Restore brings the replica to a state that was saved later in the same
// history, or empties it if that is nil. The requests that it already has keep
// their enqueues, and none is granted even for a moment unless it is saved as held.
func (r *Replica) Restore(saved []Request) {
	requests, kept := make([]enq.Request, len(saved)), make(map[enq.Token]bool, len(saved))
	var wanted []enq.Claim
	for i, s := range saved {
		requests[i], kept[s.Token] = s.unpack(), true
		if !s.Held {
			wanted = append(wanted, requests[i].Claims...)
		}
	}
	defer r.stall(wanted).Release()

	for token, e := range r.entries {
		if !kept[token] {
			r.remove(e)
		}
	}
	// Holds come first, since a waiter can be inside only what is held.
	for i, request := range requests {
		switch e := r.entries[request.Token]; {
		case e == nil && saved[i].Held:
			r.add(r.manager.Impose, request)
		case e == nil:
			r.add(r.manager.Submit, enq.Request{Token: request.Token, Owner: request.Owner, Since: request.Since, Claims: request.Claims})
		case saved[i].Held:
			r.grant(e, request.Claims)
		}
	}
	for i, request := range requests {
		if e := r.entries[request.Token]; e != nil && !saved[i].Held {
			r.relate(e, request.Relations)
		}
	}
}

// stall returns a hold that blocks every waiter, and any request for claims.
func (r *Replica) stall(claims []enq.Claim) *enq.Enqueue {
	for _, e := range r.entries {
		if !e.Held() {
			claims = append(claims, e.Claims()...)
		}
	}
	for i := range claims {
		claims[i].Mode = enq.Exclusive
	}
	claims = slices.DeleteFunc(claims, func(c enq.Claim) bool { return c.Validate() != nil })
	// It cannot fail: the claims are valid, and no host makes such a token.
	stall, _ := r.manager.Impose(enq.Request{Token: "catching-up", Claims: claims, Owner: enq.Owner{Command: "dsfs"}})
	return stall
}

// grant makes e a hold on claims. A waiter that is inside every hold in its way,
// the stall among them, also precedes every other waiter.
func (r *Replica) grant(e *Entry, claims []enq.Claim) {
	if !e.Held() {
		var inside []enq.Token
		for _, c := range e.Claims() {
			for _, holder := range r.manager.Holders(0, c.Resource) {
				inside = append(inside, holder.Token())
			}
		}
		e.Relate(enq.Relations{Inside: inside})
	}
	if !slices.Equal(e.Claims(), claims) {
		_ = e.Rebind(claims) // it is held, and another replica took these claims
	}
}
