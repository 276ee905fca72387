package enq

import "iter"

// A list is entries in order of arrival. The links live in the entries, so
// that joining and leaving allocate nothing.
type list struct{ front, back *link }

type link struct {
	prev, next *link
	entry      *entry
}

// insert is constant-time for the newest arrival.
func (l *list) insert(k *link) {
	after := l.back
	for after != nil && after.entry.of.seq > k.entry.of.seq {
		after = after.prev
	}
	l.insertAfter(after, k)
}

func (l *list) insertAfter(after, k *link) {
	k.prev = after
	if after == nil {
		k.next, l.front = l.front, k
	} else {
		k.next, after.next = after.next, k
	}
	if k.next == nil {
		l.back = k
	} else {
		k.next.prev = k
	}
}

func (l *list) remove(k *link) {
	if k.prev == nil {
		l.front = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.back = k.prev
	} else {
		k.next.prev = k.prev
	}
	k.prev, k.next = nil, nil
}

func (l *list) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for k := l.front; k != nil; k = k.next {
			if !yield(k.entry) {
				return
			}
		}
	}
}
