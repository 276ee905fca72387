package report

import (
	"fmt"
	"strings"

	"dsfs/internal/ctl"
)

// remedies lists what would end a wait, the gentlest first.
func (s site) remedies(w Wait) []string {
	var remedies []string
	cancel := "dsfs cancel " + ctl.Quote(w.Waiter.Token)
	if w.Cycle != nil {
		remedies = append(remedies, sentence(prose(w.Cycle.Remedy)))
		if strings.Contains(w.Cycle.Remedy, "'"+cancel+"'") {
			return remedies
		}
	} else if w.RootBlocker != nil {
		remedies = append(remedies, s.endHold(*w.RootBlocker))
	}
	return append(remedies, "To make the waiter give up"+s.where(w.Waiter)+": "+cancel)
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
