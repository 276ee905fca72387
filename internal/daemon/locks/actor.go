package locks

import "dsfs/internal/daemon/activity"

// Party returns the maker of the request.
func (h *Hold) Party() Party { return h.request.Party }

// Actor describes the party for the history.
func (p Party) Actor() activity.Actor {
	return activity.Actor{Process: p.Process(), Program: p.thread.Name, UID: p.UID}
}
