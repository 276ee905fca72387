package fs

import (
	"sync/atomic"

	"dsfs/internal/daemon/locks"
)

// A holdOwner is the one place where a hold is kept. A hold passes from an
// operation to a suspension, a pending retry or a handle only by transferTo, so
// it has exactly one owner, and whoever drops an owner releases it. The zero
// value is empty, as is the owner for an exempt dataset.
type holdOwner struct{ hold atomic.Pointer[locks.Hold] }

// get returns the hold, or nil, and goes on owning it.
func (o *holdOwner) get() *locks.Hold { return o.hold.Load() }

// own takes a hold, and releases the one that it had.
func (o *holdOwner) own(hold *locks.Hold) {
	if old := o.hold.Swap(hold); old != nil {
		old.Release()
	}
}

func (o *holdOwner) release() { o.own(nil) }

func (o *holdOwner) transferTo(next *holdOwner) { next.own(o.hold.Swap(nil)) }

// waiting reports whether the hold is yet to be granted.
func (o *holdOwner) waiting() bool {
	hold := o.get()
	return hold != nil && hold.Waiting()
}

// check fails once the hold may have been lost.
func (o *holdOwner) check() error { return o.get().Check() }
