package enq

import (
	"iter"
	"slices"
	"strings"
)

// An access is a claim as one queue sees it. A claim on a dataset also stands
// in the queue of each directory above it, where it meets claims on those
// directories without any search of the tree.
type access uint8

const (
	shared access = iota
	exclusive
	sharedBelow
	exclusiveBelow
	accesses
)

func (a access) isBelow() bool { return a >= sharedBelow }

var conflicts = [accesses][]access{
	shared:         {exclusive, exclusiveBelow},
	exclusive:      {exclusive, shared, exclusiveBelow, sharedBelow},
	sharedBelow:    {exclusive},
	exclusiveBelow: {exclusive, shared},
}

type key struct {
	Resource
	pid int
}

// A spot is where an entry stands.
type spot struct {
	key
	access access
}

// spots yields the places that a claim takes.
func (c Claim) spots(pid int) iter.Seq[spot] {
	return func(yield func(spot) bool) {
		s := spot{key{Resource: c.Resource}, access(c.Mode)}
		if c.Scope == Step {
			s.pid = pid
		}
		for yield(s) && c.QName == DatasetQName && s.RName != "." {
			s.access = access(c.Mode) + sharedBelow
			if slash := strings.LastIndexByte(s.RName, '/'); slash >= 0 {
				s.RName = s.RName[:slash]
			} else {
				s.RName = "."
			}
		}
	}
}

// An entry is one enqueue's place in one queue.
type entry struct {
	of     *Enqueue
	queue  *queue
	access access
	// lane is nil once the entry is held.
	lane    *lane
	stalled bool
	// place is in queue.held or lane.waiting, and stall in lane.stalled.
	place, stall link
}

// A nest is the sorted tokens of the holds that a request is inside.
type nest []Token

func (n nest) has(t Token) bool {
	_, found := slices.BinarySearch(n, t)
	return found
}

// deeperThan reports whether n has all that other has, and more.
func (n nest) deeperThan(other nest) bool {
	return len(n) > len(other) && !slices.ContainsFunc(other, func(t Token) bool { return !n.has(t) })
}

func (n nest) id() string {
	var b strings.Builder
	for _, t := range n {
		b.WriteString(string(t))
		b.WriteByte(0)
	}
	return b.String()
}

// A lane is the waiters of one queue that are inside the same holds.
type lane struct {
	id      string
	nest    nest
	waiting [accesses]list
	// stalled is those known to be blocked here; the rest are held up in
	// other queues. Every waiter is stalled somewhere. If the first of a
	// list is blocked, so are all behind it, so a release reads only heads.
	stalled [accesses]list
	size    int
	// usual is the entries of the lane's first waiter, and unlike has the entries
	// of those that claim other resources than it does.
	usual  []*entry
	unlike map[*entry]struct{}
}

// A queue is the holds and waiters of one resource.
type queue struct {
	key   key
	held  [accesses]list
	lanes map[string]*lane
	// pinned has the holds that some waiter pins.
	pinned [accesses]map[*entry]struct{}
	// The counts spare a busy directory's queue from visiting its lanes.
	waiting       [accesses]int
	stalled, size int
}

// blocks applies the grant rule to an access by a request that arrived at seq.
func (q *queue) blocks(want access, inside nest, seq uint64) bool {
	for _, other := range conflicts[want] {
		for hold := range q.held[other].all() {
			if !inside.has(hold.of.token) {
				return true
			}
		}
		if q.waiting[other] == 0 {
			continue
		}
		for _, l := range q.lanes {
			first := l.waiting[other].front
			if first != nil && (l.nest.deeperThan(inside) || first.entry.of.seq < seq && slices.Equal(l.nest, inside)) {
				return true
			}
		}
	}
	return false
}

func (en *entry) blocked() bool { return en.queue.blocks(en.access, en.of.inside, en.of.seq) }

func (en *entry) hold() {
	held := &en.queue.held[en.access]
	held.insertAfter(held.back, &en.place)
	if en.of.m.pinners[en.of.token] != nil {
		en.setPinned(true)
	}
}

func (en *entry) wait() {
	q, id := en.queue, en.of.inside.id()
	en.lane = q.lanes[id]
	if en.lane == nil {
		if q.lanes == nil {
			q.lanes = map[string]*lane{}
		}
		en.lane = &lane{id: id, nest: en.of.inside}
		q.lanes[id] = en.lane
	}
	en.lane.waiting[en.access].insert(&en.place)
	en.lane.classify(en)
	en.lane.size++
	q.waiting[en.access]++
}

// leave undoes hold or wait.
func (en *entry) leave() {
	q, l := en.queue, en.lane
	if l == nil {
		q.held[en.access].remove(&en.place)
		en.setPinned(false)
		return
	}
	en.setStalled(false)
	delete(l.unlike, en)
	l.waiting[en.access].remove(&en.place)
	q.waiting[en.access]--
	l.size--
	if l.size == 0 {
		delete(q.lanes, l.id)
	}
	en.lane = nil
}

func (en *entry) setStalled(stalled bool) {
	if en.stalled == stalled {
		return
	}
	en.stalled = stalled
	step := 1
	if stalled {
		en.lane.stalled[en.access].insert(&en.stall)
	} else {
		en.lane.stalled[en.access].remove(&en.stall)
		step = -1
	}
	en.queue.stalled += step
	en.of.stalls += step
}

// unstall frees the entries that are no longer blocked here, and appends the
// enqueues that are now stalled nowhere.
func (q *queue) unstall(free []*Enqueue) []*Enqueue {
	if q.stalled == 0 {
		return free
	}
	for _, l := range q.lanes {
		for a := range l.stalled {
			for k := l.stalled[a].front; k != nil && !k.entry.blocked(); k = l.stalled[a].front {
				k.entry.setStalled(false)
				if k.entry.of.stalls == 0 {
					free = append(free, k.entry.of)
				}
			}
		}
	}
	return free
}
