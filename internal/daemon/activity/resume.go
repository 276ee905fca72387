package activity

import (
	"time"

	"dsfs/internal/daemon/handover"
)

// A useRecord is one name in a list of a run. With no name, it is the run itself.
type useRecord struct {
	Run    string `cbor:"1,keyasint"`
	Name   string `cbor:"2,keyasint,omitempty"`
	Use    Use    `cbor:"3,keyasint,omitempty"`
	Wrote  bool   `cbor:"4,keyasint,omitempty"`
	Call   uint64 `cbor:"5,keyasint,omitempty"`
	Began  int64  `cbor:"6,keyasint,omitempty"`
	Output string `cbor:"7,keyasint,omitempty"`
}

func (useRecord) RecordKind() handover.Kind { return "used" }

// Keep has the runs recorded for a successor, and loads those of the last daemon. Begin
// goes on with one of those if its entry has the same ID.
func (t *Tracker) Keep(m *handover.Memory) error {
	records, err := handover.Load[useRecord](m)
	t.memory, t.inherited = m, map[string][]handover.Inherited[useRecord]{}
	for _, r := range records {
		t.inherited[r.Value.Run] = append(t.inherited[r.Value.Run], r)
		t.calls = max(t.calls, r.Value.Call)
	}
	return err
}

// Settle deletes the last daemon's runs that have not begun again.
func (t *Tracker) Settle() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, records := range t.inherited {
		for _, r := range records {
			t.memory.Delete(&r.Record)
		}
	}
	t.inherited = nil
	t.changed() // the stored list may have some
}

// resume gives a run what the last daemon had of it, and reports whether it had begun.
func (r *Run) resume() (begun bool) {
	t, id := r.t, r.entry.ID
	r.files.read.kept = kept{memory: t.memory, run: id}
	r.files.wrote.kept = kept{memory: t.memory, run: id, wrote: true}
	t.mu.Lock()
	records := t.inherited[id]
	delete(t.inherited, id)
	t.mu.Unlock()
	for _, record := range records {
		v, l := record.Value, &r.files.read
		if v.Name == "" {
			r.record, r.began, r.output, begun = record.Record, time.Unix(0, v.Began), v.Output, true
			continue
		}
		if v.Wrote {
			l = &r.files.wrote
		}
		l.enter(v.Name, v.Use, v.Call)
		l.kept.records[v.Name] = &record.Record
	}
	return begun
}

// Forget deletes the records of a run that has been stopped.
func (r *Run) Forget() {
	if r == nil {
		return
	}
	r.t.memory.Delete(&r.record)
	for _, l := range []*list{&r.files.read, &r.files.wrote} {
		for name := range l.kept.records {
			l.kept.remove(name)
		}
	}
}

// keep records what a call has added to some runs, for all of them or none.
func (t *Tracker) keep(runs ...*Run) {
	var changes []handover.Change
	for _, r := range runs {
		for _, k := range []*kept{&r.files.read.kept, &r.files.wrote.kept} {
			changes, k.added = append(changes, k.added...), nil
		}
	}
	if len(changes) > 0 {
		t.memory.Commit(changes...)
	}
}

// kept has the records of a list.
type kept struct {
	memory  *handover.Memory
	run     string
	wrote   bool
	records map[string]*handover.Record
	// added has the new ones, until they are committed.
	added []handover.Change
}

func (k *kept) add(name string, use Use, call uint64) {
	if k.memory != nil {
		k.records[name] = new(handover.Record)
		k.added = append(k.added, handover.Put(k.records[name], useRecord{Run: k.run, Name: name, Use: use, Wrote: k.wrote, Call: call}))
	}
}

func (k *kept) remove(name string) {
	k.memory.Delete(k.records[name])
	delete(k.records, name)
}
