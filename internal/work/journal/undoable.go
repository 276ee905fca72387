package journal

import (
	"os"
	"slices"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

// UndoableJob returns a hold of a job around a map whose failure would take changes back:
// an atomic one, or one that would restore or delete a dataset. It is nil if there is none.
// pid is the map's process, or its runner.
func UndoableJob(m *ctl.Mount, pid int) (*ctl.Lock, error) {
	// A token is known in any pid namespace, and a pid in any environment.
	tokens, anchors := map[string]bool{os.Getenv(ctl.TokenVariable): true}, map[int]bool{}
	for _, ancestor := range proc.Lineage(pid) {
		tokens[new(proc.Look).Getenv(ancestor.PID, ctl.TokenVariable)] = true
		if ancestor.PID != pid && (proc.Comm(ancestor.PID) == "dsfs" || proc.IsCommand(ancestor.PID)) {
			anchors[ancestor.PID] = true
		}
	}
	delete(tokens, "")
	if len(tokens)+len(anchors) == 0 {
		return nil, nil // the table may be large
	}
	locks, err := m.Locks()
	i := slices.IndexFunc(locks, func(l ctl.Lock) bool { return (l.Atomic || l.Provisional) && (tokens[l.Token] || anchors[l.PID]) })
	if i < 0 {
		return nil, err
	}
	return &locks[i], nil
}

// Doubted returns the entry that replaces e inside an UndoableJob, if e has no output's
// stamp. A rollback would leave e matching, with its result gone.
func (e Entry) Doubted() Entry {
	key := e.Key()
	return entryOfText(append([]byte("doubted "), key[:]...))
}
