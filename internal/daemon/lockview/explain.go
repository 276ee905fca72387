package lockview

import (
	"fmt"
	"slices"
	"strings"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
)

// DeclareRemedy prevents a deadlock between programs.
const DeclareRemedy = "run each under 'dsfs run --atomic --retries 3 -- COMMAND', or declare the datasets together, with 'dsfs run --shr A --old B -- COMMAND'"

const (
	cancelRemedy  = "if it does not clear, end the wait with 'dsfs cancel %s'; to prevent it, "
	upgradeRemedy = "the job declares %s shr and then writes it; declare it old (--old, or DISP old)"
	reopenRemedy  = "close the file before opening it again, or give it a process rule (a job, with 'dsfs run', does not help)"
)

func (v *View) rowsOf(t enq.Token) []enq.Row {
	if e := v.t.Manager.Find(t); e != nil {
		return foldInodes(e.Rows())
	}
	return nil
}

// Wait returns a waiter's row, and those of at most limit of its blockers. They
// are the given holds, if there are any. It fails if the waiter has gone.
func (v *View) Wait(token enq.Token, limit int, holds ...enq.Token) (waiter ctl.Lock, blockers []ctl.Lock, ok bool) {
	rows := v.rowsOf(token)
	if len(rows) == 0 {
		return waiter, nil, false
	}
	row := blockedRow(rows, "")
	if len(holds) == 0 {
		holds = row.BlockedBy
	}
	for _, t := range holds[:min(len(holds), limit)] {
		if blocker := v.rowsOf(t); len(blocker) > 0 {
			blockers = append(blockers, v.lock(facing(blocker, row.Resource)))
		}
	}
	return v.lock(row), blockers, true
}

// Deadlock says how a cycle runs, and how to prevent it.
func (v *View) Deadlock(c enq.Cycle) (description, prevention string) { return v.explain(c, v.rowsOf) }

// Cycle describes a cycle that still stands.
func (v *View) Cycle(c enq.Cycle) ctl.Cycle { return v.describeCycle(c, v.rowsOf) }

func (v *View) describeCycle(c enq.Cycle, rowsOf func(enq.Token) []enq.Row) ctl.Cycle {
	description, prevention := v.explain(c, rowsOf)
	return ctl.Cycle{Tokens: texts(c.Tokens), Certain: c.Certain, Description: description, Remedy: fmt.Sprintf(cancelRemedy, c.Tokens[0]) + prevention}
}

func (v *View) explain(c enq.Cycle, rowsOf func(enq.Token) []enq.Row) (description, prevention string) {
	var steps []string
	prevention = DeclareRemedy
	if len(c.Tokens) == 2 && !c.Certain {
		prevention = reopenRemedy
	}
	for i, t := range c.Tokens {
		next := c.Tokens[(i+1)%len(c.Tokens)]
		rows, blocker := rowsOf(t), rowsOf(next)
		if len(rows) == 0 || len(blocker) == 0 || rows[0].Held {
			continue
		}
		row := blockedRow(rows, next)
		waiter := v.lock(row)
		steps = append(steps, fmt.Sprintf("%s waits for %s, %s", waiter.Party(), waiter.Resource(), v.inTheWay(blocker, row.Resource)))
		if v.writesWhatItsJobShares(row, rowsOf) {
			prevention = fmt.Sprintf(upgradeRemedy, waiter.Resource())
		}
	}
	return strings.Join(steps, "; "), prevention
}

// writesWhatItsJobShares goes by a waiter's pins, which include its jobs.
func (v *View) writesWhatItsJobShares(waiter enq.Row, rowsOf func(enq.Token) []enq.Row) bool {
	return waiter.Mode == enq.Exclusive && waiter.QName == enq.DatasetQName && slices.ContainsFunc(waiter.Pins, func(p enq.Pin) bool {
		job, _ := v.t.Graph.Find(p.Hold)
		return job != nil && job.Kind.IsJob() && slices.ContainsFunc(rowsOf(p.Hold), func(row enq.Row) bool {
			return row.Mode == enq.Shared && row.Covers(waiter.Resource)
		})
	})
}

// inTheWay says who a blocker is, and what it has to do with a resource.
func (v *View) inTheWay(blocker []enq.Row, r enq.Resource) string {
	row := facing(blocker, r)
	l, through := v.lock(row), ""
	if row.Resource != r {
		through = " through " + l.Resource()
	}
	if row.Held {
		return fmt.Sprintf("held %s%s by %s", l.Mode, through, l.Party())
	}
	return fmt.Sprintf("wanted %s%s first by %s", l.Mode, through, l.Party())
}

// Obstacle says what a waiter waits for and who is in its way.
func (v *View) Obstacle(waiter enq.Token, predicate string) string {
	rows := v.rowsOf(waiter)
	if len(rows) == 0 {
		return "the resource " + predicate
	}
	row := blockedRow(rows, "")
	text := v.lock(row).Resource() + " " + predicate
	// Of a chain of waiters, the hold at its head is the one to name.
	for blocked, hops := row, 0; len(blocked.BlockedBy) > 0 && hops < 2; hops++ {
		blocker := v.rowsOf(blocked.BlockedBy[0])
		if len(blocker) == 0 {
			break
		}
		text += []string{": ", ", which waits for " + v.lock(blocked).Resource() + ", "}[hops] + v.inTheWay(blocker, blocked.Resource)
		blocked = blockedRow(blocker, "")
	}
	return text
}
