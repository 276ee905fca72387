package enq

import "iter"

// blockers yields the holds that block a waiting entry, and then the waiters.
// It leaves out those ahead of an exclusive waiter in the entry's own lane,
// which waits for them all in its turn.
func (en *entry) blockers() iter.Seq[*Enqueue] {
	return func(yield func(*Enqueue) bool) {
		_ = en.yieldHolds(yield) && en.yieldEarlier(yield) && en.yieldDeeper(yield)
	}
}

func (en *entry) yieldHolds(yield func(*Enqueue) bool) bool {
	for _, other := range conflicts[en.access] {
		for hold := range en.queue.held[other].all() {
			if !en.of.inside.has(hold.of.token) && !yield(hold.of) {
				return false
			}
		}
	}
	return true
}

func (en *entry) yieldEarlier(yield func(*Enqueue) bool) bool {
	var floor uint64
	for _, other := range conflicts[en.access] { // exclusive comes first
		k := en.lane.waiting[other].back
		if other == en.access {
			k = en.place.prev
		}
		for ; k != nil && k.entry.of.seq > floor; k = k.prev {
			if k.entry.of.seq >= en.of.seq {
				continue
			}
			if !yield(k.entry.of) {
				return false
			}
			if other == exclusive {
				floor = k.entry.of.seq
			}
		}
	}
	return true
}

func (en *entry) yieldDeeper(yield func(*Enqueue) bool) bool {
	for _, other := range conflicts[en.access] {
		if en.queue.waiting[other] == 0 {
			continue
		}
		for _, l := range en.queue.lanes {
			if !l.nest.deeperThan(en.lane.nest) {
				continue
			}
			for waiter := range l.waiting[other].all() {
				if !yield(waiter.of) {
					return false
				}
			}
		}
	}
	return true
}
