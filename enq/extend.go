package enq

import "slices"

// fewClaims is how many claims are cheaper to search than to index.
const fewClaims = 4

// A claimIndex finds the claims of a large hold. It is made when first needed.
type claimIndex struct {
	// at has the position of the strongest claim on each resource.
	at map[Resource]int
	// above has the places that the hold takes in the queues of directories above its claims.
	above map[spot]struct{}
}

// indexed returns the index of e's claims. The caller has m.mu.
func (e *Enqueue) indexed() *claimIndex {
	if e.index != nil {
		return e.index
	}
	e.claims = slices.Clone(e.claims) // a snapshot may share them
	e.index = &claimIndex{at: make(map[Resource]int, len(e.claims)), above: map[spot]struct{}{}}
	for i, c := range e.claims {
		if earlier, found := e.index.at[c.Resource]; !found || c.Mode > e.claims[earlier].Mode {
			e.index.at[c.Resource] = i
		}
	}
	for _, en := range e.entries {
		if en.access.isBelow() {
			e.index.above[spot{en.queue.key, en.access}] = struct{}{}
		}
	}
	return e.index
}

// Extend adds claims to a hold at once, whatever they conflict with. The caller
// must have kept others off them, usually by a second hold. A claim on a resource
// that the hold has already raises its mode, and gives it a label if it has none.
// The cost does not grow with the hold. It fails with [ErrReleased] unless the
// enqueue is held.
func (e *Enqueue) Extend(claims []Claim) error {
	if err := validate(claims); err != nil {
		return err
	}
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	if e.state != held {
		return ErrReleased
	}
	for _, c := range claims {
		e.add(c)
	}
	// Someone who waits for a new claim may now be in a cycle with those who pin the hold.
	for waiter := range e.m.pinners[e.token].set(false) {
		waiter.closedCycle = waiter.closedCycle || waiter.search(edges{}) != nil
	}
	return nil
}

func (e *Enqueue) add(c Claim) {
	index := e.indexed()
	i, found := index.at[c.Resource]
	if !found {
		index.at[c.Resource] = len(e.claims)
		e.claims = append(e.claims, c)
		e.occupy(c)
		return
	}
	had := &e.claims[i]
	if had.Label == "" {
		had.Label = c.Label
	}
	if c.Mode > had.Mode {
		had.Mode = c.Mode
		e.occupy(c)
	}
}

// occupy enters a new claim of a hold in its queues.
func (e *Enqueue) occupy(c Claim) {
	for s := range c.spots(e.owner.PID) {
		if _, taken := e.index.above[s]; taken {
			return // and so are the directories above
		}
		if s.access.isBelow() {
			e.index.above[s] = struct{}{}
		}
		e.enter(s).hold()
	}
}

// Size returns how many claims the enqueue has.
func (e *Enqueue) Size() int {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	return len(e.claims)
}

// Over returns the enqueue's claims on a resource and on the directories above
// it, nearest first. The cost does not grow with the enqueue.
func (e *Enqueue) Over(r Resource) (claims []Claim) {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	for s := range (Claim{Resource: r}).spots(e.owner.PID) {
		if c, found := e.claimOn(s.Resource); found {
			claims = append(claims, c)
		}
	}
	return claims
}

// claimOn returns the strongest claim on just this resource. The caller has m.mu.
func (e *Enqueue) claimOn(r Resource) (strongest Claim, found bool) {
	if len(e.claims) > fewClaims {
		i, found := e.indexed().at[r]
		return e.claims[i], found
	}
	for _, c := range e.claims {
		if c.Resource == r && (!found || c.Mode > strongest.Mode) {
			strongest, found = c, true
		}
	}
	return strongest, found
}

// Overlaps reports whether the enqueue has a claim on, above or beneath any of claims.
func (e *Enqueue) Overlaps(claims []Claim) bool {
	return slices.ContainsFunc(claims, func(c Claim) bool { return len(e.Over(c.Resource)) > 0 || e.hasBeneath(c.Resource) })
}

func (e *Enqueue) hasBeneath(r Resource) bool {
	e.m.mu.Lock()
	defer e.m.mu.Unlock()
	above := e.indexed().above
	_, reads := above[spot{key{Resource: r}, sharedBelow}]
	_, writes := above[spot{key{Resource: r}, exclusiveBelow}]
	return reads || writes
}

// Writers returns the holds that have a resource, or a directory above it,
// exclusively. With beneath set, it returns those that so have something beneath it.
func (m *Manager) Writers(r Resource, beneath bool) (holds []*Enqueue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	wanted := exclusive
	if beneath {
		wanted = exclusiveBelow
	}
	for s := range (Claim{Resource: r}).spots(0) {
		if q := m.queues[s.key]; q != nil {
			for hold := range q.held[wanted].all() {
				holds = append(holds, hold.of)
			}
		}
		if beneath {
			break
		}
	}
	slices.SortFunc(holds, byArrival)
	return slices.Compact(holds)
}
