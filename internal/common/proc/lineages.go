package proc

import "sync/atomic"

// Lineages remembers the Lineage of the latest few processes, for those that
// ask again and again. A process never gains an ancestor, so an old answer errs
// only by naming some that have exited. The zero value is ready.
type Lineages struct {
	slots [64]atomic.Pointer[[]ID]
}

// Of returns a process and its ancestors, which the caller must not change.
func (l *Lineages) Of(id ID) []ID { return l.Mended(id, func(lineage []ID) []ID { return lineage }) }

// Mended is Of, but lets mend append ancestors to a lineage that has just been read.
func (l *Lineages) Mended(id ID, mend func([]ID) []ID) []ID {
	slot := &l.slots[id.PID%len(l.slots)]
	if known := slot.Load(); known != nil && (*known)[0] == id {
		return *known
	}
	lineage := Lineage(id.PID)
	if len(lineage) > 0 {
		lineage = mend(lineage)
		slot.Store(&lineage)
	}
	return lineage
}
