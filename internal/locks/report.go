package locks

import (
	"time"

	"dsfs/enq"
	"dsfs/internal/ctl"
)

// maxReported is how many blockers a report names.
const maxReported = 8

// A Report tells the history of a wait. Its rows are as root sees them.
type Report struct {
	// Event is EventWait for a wait that has ended after a second or more, or
	// else EventSelfWait, EventDeadlock or EventObserved.
	Event  Event
	Waiter ctl.Lock
	// Blockers are some of those that were in the way, holders first.
	Blockers []ctl.Lock
	Waited   time.Duration
	// Ended is empty for a grant, or else "timeout" or "cancel".
	Ended string
	// Evidence is "proven", "private" or "probable" for a self-wait, and
	// describes the cycle of a deadlock.
	Evidence string
}

// Blockers returns some of the rows in a waiter's way, as root sees them.
func (h *Hold) Blockers() []ctl.Lock { return h.report(EventWait).Blockers }

func (h *Hold) report(event Event) Report {
	v, report := h.s.viewAsRoot(), Report{Event: event}
	rows := foldInodes(h.entry.Rows())
	if len(rows) == 0 {
		return report
	}
	row := blockedRow(rows, "")
	report.Waiter = v.lock(row)
	for _, t := range row.BlockedBy[:min(len(row.BlockedBy), maxReported)] {
		if blocker := v.rowsOf(enq.Token(t)); len(blocker) > 0 {
			report.Blockers = append(report.Blockers, v.lock(facing(blocker, row.Resource)))
		}
	}
	return report
}

func (s *Service) tell(r Report) {
	if s.opts.Observe != nil {
		s.opts.Observe(r)
	}
}
