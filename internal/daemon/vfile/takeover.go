package vfile

import "dsfs/internal/daemon/handover"

// A successor calls Tree.Open again for each file that is open, with the same path, flags
// and caller, and a Slot that is Resumed. That call cannot wait, and the caller's thread
// may have gone. The successor then repeats each call that had not been answered.

// A Lasting call is one that can outlive its daemon. Every Call is, except in tests.
type Lasting interface {
	Call
	Slot() *handover.Slot
	Redone() bool
	Commit(result []byte, changes ...handover.Change)
}

// SlotOf returns the slot of the file that a Tree.Open is to open. The File may keep it.
// It is deleted after Close, so a File that names a descriptor there must do that first.
func SlotOf(c Call) *handover.Slot {
	if lasting, ok := c.(Lasting); ok {
		return lasting.Slot()
	}
	return nil
}

// Redone reports whether an earlier daemon had begun a call, and died before its Commit.
func Redone(c Call) bool {
	lasting, ok := c.(Lasting)
	return ok && lasting.Redone()
}

// Commit makes changes, and in the same step records that a Read or Write has succeeded.
// A successor then answers the call without the File. result is what a Read returns.
func Commit(c Call, result []byte, changes ...handover.Change) {
	if lasting, ok := c.(Lasting); ok {
		lasting.Commit(result, changes...)
	}
}
