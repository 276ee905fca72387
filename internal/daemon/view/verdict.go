package view

import (
	"syscall"

	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/verdict"
)

// Verdicts is the part of the mount that judges a write of text, as it does a whole write.
type Verdicts interface {
	// BeginVerdict starts the verdict on a write that a process is opening.
	BeginVerdict(opener int) *verdict.Write
	// Device is the mount's device number.
	Device() uint64
}

// closedBy notes that a thread is closing the view with an inode number.
func (d *draft) closedBy(tid int, inode uint64) {
	d.judge.Closed(verdict.Close{TID: tid, File: proc.Inode{Device: d.Files.Device(), Number: inode}})
	// No rule has asked for more, so text that was written and closed stands, though its
	// writer then exits with a warning.
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.encoder != nil {
		d.judge.Dismiss()
	}
}

// changed reports whether there is anything to undo. The caller has mu.
func (d *draft) changed() bool { return d.emptied || d.encoder != nil }

// noteDeath sets died, and reports whether the writer has newly failed. The caller has mu.
func (d *draft) noteDeath() bool {
	reason := d.judge.Failure()
	if reason == "" || d.died != nil || !d.changed() {
		return false
	}
	d.died = fault.New(syscall.EIO, reason)
	return true
}

// awaitVerdict follows the last close. It gives a program that has emptied the dataset, and
// written nothing, a moment in which to fail.
func (d *draft) awaitVerdict() {
	d.mu.Lock()
	undecided := d.changed() && d.failed == nil
	d.mu.Unlock()
	if undecided {
		d.judge.Await()
	} else {
		d.judge.Dismiss()
	}
}
