package enq

import "iter"

// The search for a cycle must not visit a whole queue for each new waiter. So it
// leaves out the holds that no one pins, which lead nowhere, and the waiters
// that lead only where the one behind them does.

// leads yields the blockers of a waiting entry through which target may be reached:
// the holds and, if queues is set, the waiters.
func (en *entry) leads(target *Enqueue, queues bool) iter.Seq[*Enqueue] {
	return func(yield func(*Enqueue) bool) {
		if !en.yieldPinned(yield) || !queues {
			return
		}
		if _, unlike := en.lane.unlike[en]; en.access == exclusive && !unlike {
			_ = en.yieldUnlike(target, yield) && en.yieldDeeper(yield)
		} else {
			_ = en.yieldEarlier(yield) && en.yieldDeeper(yield)
		}
	}
}

func (en *entry) yieldPinned(yield func(*Enqueue) bool) bool {
	for _, other := range conflicts[en.access] {
		for hold := range en.queue.pinned[other] {
			if !en.of.inside.has(hold.of.token) && !yield(hold.of) {
				return false
			}
		}
	}
	return true
}

// yieldUnlike is yieldEarlier for an exclusive waiter. It waits for all that an
// earlier waiter for the same resources does, so of those only target counts.
func (en *entry) yieldUnlike(target *Enqueue, yield func(*Enqueue) bool) bool {
	more := func(other *entry) bool { return other.of.seq >= en.of.seq || yield(other.of) }
	for _, other := range target.entries {
		if other.lane == en.lane && !more(other) {
			return false
		}
	}
	for other := range en.lane.unlike {
		if !more(other) {
			return false
		}
	}
	for _, below := range []access{sharedBelow, exclusiveBelow} {
		for other := range en.lane.waiting[below].all() {
			if !more(other) {
				return false
			}
		}
	}
	return true
}

// classify notes whether a new waiter of a lane is like the first: whether it
// claims the same resources, and all in one mode.
func (l *lane) classify(en *entry) {
	if en.access.isBelow() {
		return
	}
	own := en.of.entries
	if l.usual == nil {
		l.usual = own
	}
	const mostCompared = 64
	like := len(own) == len(l.usual) && len(own) <= mostCompared
	for i := 0; like && i < len(own); i++ {
		a := own[i].access
		like = own[i].queue == l.usual[i].queue && a.isBelow() == l.usual[i].access.isBelow() && a%sharedBelow == en.access
	}
	if !like {
		if l.unlike == nil {
			l.unlike = map[*entry]struct{}{}
		}
		l.unlike[en] = struct{}{}
	}
}

// setPinned records in its queue whether a held entry is pinned.
func (en *entry) setPinned(pinned bool) {
	set := &en.queue.pinned[en.access]
	if !pinned {
		delete(*set, en)
		return
	}
	if *set == nil {
		*set = map[*entry]struct{}{}
	}
	(*set)[en] = struct{}{}
}

// setPinned does so for every entry of a hold, if the token is that of one.
func (m *Manager) setPinned(hold Token, pinned bool) {
	if e := m.enqueues[hold]; e != nil && e.state == held {
		for _, en := range e.entries {
			en.setPinned(pinned)
		}
	}
}
