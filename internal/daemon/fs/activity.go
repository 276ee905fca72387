package fs

import (
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/locks"
)

// noteUse tells the history that an operation has used the file at a place.
func (f *fileSystem) noteUse(op *operation, use activity.Use, at place) {
	if at.dir != nil && f.Activity.Wants(use) {
		f.Activity.Note(f.actor(op), use, f.nodes.name(at))
	}
}

func (f *fileSystem) noteRename(op *operation, from, to *target, flags uint) {
	switch {
	case !f.Activity.Wants(activity.Replace):
	case flags&unix.RENAME_EXCHANGE != 0:
		f.noteUse(op, activity.Update, from.place)
		f.noteUse(op, activity.Update, to.place)
	default:
		f.Activity.NoteRename(f.actor(op), from.name, to.name, from.is(unix.S_IFDIR), to.exists)
	}
}

func (f *fileSystem) actor(op *operation) activity.Actor { return f.partyOf(op).Actor() }

// partyOf reads /proc only if the operation's hold has not done so.
func (f *fileSystem) partyOf(op *operation) locks.Party {
	var party locks.Party
	if hold := op.hold.get(); hold != nil {
		party = hold.Party()
	}
	if party.Process().PID == 0 {
		party = f.describe(op.call)
	}
	return party
}
