package fs

import (
	"slices"

	"dsfs/internal/common/proc"
)

// Intruded tells the transactions on a dataset that a writer has been let past their
// holds, as under observe. Undoing them would erase that writer's work, so they leave
// the file as it is.
func (s *Server) Intruded(name string) {
	f := s.files
	if f.writes.count.Load() > 0 {
		st, _ := f.Store.Stat(name) // a file that is missing has no node
		if n := f.nodes.find(&st); n != nil {
			if w := n.currentWrite(); w != nil {
				w.intruded.Store(true)
				f.saveWrite(w, nil)
			}
		}
	}
	f.Journal.Spare(name, f.kernel.Yield)
}

// noteExemptWriters is Intruded for a whole write that a new open takes part in, if another
// process has the file open to write under an exempt name.
func (f *fileSystem) noteExemptWriters(w *wholeWrite) {
	if w == nil {
		return
	}
	w.node.mu.Lock()
	opens := slices.Clone(w.node.handles)
	w.node.mu.Unlock()
	if slices.ContainsFunc(opens, func(h *handle) bool {
		return writes(h.flags) && !h.holdsAtOpen && h.hold.get().Exempted() && !proc.IsThreadOf(h.opener.tid, w.by.PID)
	}) {
		w.intruded.Store(true)
		f.saveWrite(w, nil)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.spareIntruder()
	}
}

// spareIntruder passes an intrusion on to a write's transaction, which may have begun
// since. The caller has w.mu.
func (w *wholeWrite) spareIntruder() {
	if w.journal != nil && w.intruded.Load() {
		_ = w.journal.Spare() // then only recovery would not know of it
	}
}
