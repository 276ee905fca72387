package activity

import "dsfs/internal/common/proc"

// JobOf returns the name of the innermost job or map that a process runs in, if any.
func (t *Tracker) JobOf(process proc.ID) string {
	if t == nil || !t.busy.Load() {
		return ""
	}
	lineage := t.lineage(process)
	t.mu.Lock()
	defer t.mu.Unlock()
	if runs := t.anchors.Around(lineage); len(runs) > 0 && runs[0].entry.Job != nil {
		return runs[0].entry.Name
	}
	return ""
}
