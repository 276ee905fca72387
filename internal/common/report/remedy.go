package report

import (
	"fmt"
	"strings"
	"time"

	"dsfs/internal/common/advice"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
)

// remedies lists what would end a wait, the gentlest first.
func (s site) remedies(w Wait, now time.Time) []string {
	a := s.advise(w, now)
	remedies := a.Remedies(s.root)
	cancel := "dsfs cancel " + ctl.Quote(w.Waiter.Token)
	switch root := w.RootBlocker; {
	case w.Cycle != nil:
		remedies = append(remedies, sentence(prose(w.Cycle.Remedy)))
		if strings.Contains(w.Cycle.Remedy, "'"+cancel+"'") {
			return remedies
		}
	case root == nil || a.Cause == advice.OwnHold:
	case root.Atomic || root.Provisional:
		remedies = append(remedies, s.awaitVerdict(*root)...)
	case a.Cause == advice.Viewer && s.sees(*root):
		remedies = append(remedies, fmt.Sprint("To end the viewer now: kill ", root.PID))
	case !a.Endless() || s.stopped(*root):
		remedies = append(remedies, s.endHold(*root))
	}
	return append(remedies, "To make the waiter give up"+s.where(w.Waiter)+": "+cancel)
}

// advise recognizes the cause of a wait. That is the root blocker's hold or, in
// a cycle, the first hold for which there is a rule.
func (s site) advise(w Wait, now time.Time) advice.Advice {
	waiter := w.Waiter
	for _, row := range w.Chain {
		if isWaiting(row) {
			waiter = row
			continue
		}
		if w.Cycle == nil && (w.RootBlocker == nil || row.Token != w.RootBlocker.Token) {
			continue
		}
		if a := advice.For(advice.Between(waiter, row, s.sees(waiter), now)); a.Remedies(s.root) != nil {
			return a
		}
	}
	return advice.Advice{Cause: advice.Ordinary}
}

// sees reports whether a row's pid means the same here.
func (s site) sees(row ctl.Lock) bool { return row.System == s.system && s.stat != nil && row.PID > 0 }

func (s site) stopped(row ctl.Lock) bool {
	if !s.sees(row) {
		return false
	}
	st, err := s.stat(row.PID)
	return err == nil && st.State == 'T'
}

// endHold says how to bring a hold to its end.
func (s site) endHold(hold ctl.Lock) string {
	if hold.PID <= 0 { // "kill 0" would signal the operator's own shell
		return "Let the holder finish. It runs outside the daemon's pid namespace, so its pid is not known."
	}
	where := s.where(hold)
	if where == "" && s.stat == nil {
		where = " in the daemon's pid namespace"
	}
	if where == "" {
		switch st, err := s.stat(hold.PID); {
		case err != nil || st.State == 'Z' && st.Threads <= 1:
			return fmt.Sprintf("Pid %d has exited, but a process that inherited its descriptor keeps the hold. "+
				"To find that process: fuser -v FILE", hold.PID)
		case st.State == 'T':
			return fmt.Sprintf("Pid %d is stopped, so it will not finish by itself. To resume it: fg in its shell, or kill -CONT %[1]d", hold.PID)
		}
	}
	return fmt.Sprintf("Let pid %d finish. To end it now%s: kill %[1]d", hold.PID, where)
}

// awaitVerdict explains a wait for a job that may yet be rolled back.
func (s site) awaitVerdict(hold ctl.Lock) []string {
	job := "Job " + ctl.Quote(hold.Job)
	lines := []string{job + " is atomic, so it keeps each file that it has used until it ends, even one that it has closed."}
	if !hold.IsDataset() {
		lines[0] = job + " is atomic, and its runs take turns."
	} else if hold.Provisional {
		lines[0] = job + " has changed " + hold.Resource() + " and may yet undo that, so an open or a stat of it waits until the job ends."
	}
	if hold.Atomic && hold.IsDataset() && hold.RName != ctl.HiddenName {
		lines = append(lines, "If no rollback need undo it, as with a log, run the job with --keep "+ctl.ShellWord(rules.Literal(hold.Name())))
	}
	return append(lines, s.endHold(hold))
}
