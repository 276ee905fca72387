package txn

import (
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/versions"
)

// These records have what the daemon's successor cannot read from a transaction's log.

// A Ref names a transaction or a step, under any daemon. The zero Ref names none.
type Ref struct {
	Dir  string `cbor:",omitempty"`
	Step int    `cbor:",omitempty"`
}

// Ref returns the transaction's name. t may be nil.
func (t *Txn) Ref() Ref {
	if t == nil {
		return Ref{}
	}
	return Ref{t.path, t.step}
}

// A liveRecord says that a daemon is at work on a transaction.
type liveRecord struct {
	Dir string
	// Settled counts the records of the log whose changes are known to have been made.
	Settled              int    `cbor:",omitempty"`
	Doomed, KeepsNothing bool   `cbor:",omitempty"`
	Left                 []Left `cbor:",omitempty"`
}

func (liveRecord) RecordKind() handover.Kind { return "txnl" }

// A fileRecord is a fileState. Without it a file is saved once more, which does no harm.
type fileRecord struct {
	Of                                     Ref
	File                                   FileID
	Own, Sized, Copied, Attributed, Listed bool  `cbor:",omitempty"`
	Size, Modified                         int64 `cbor:",omitempty"`
}

func (fileRecord) RecordKind() handover.Kind { return "txnf" }

// A stepRecord is the verdict on a step.
type stepRecord struct {
	Of     Ref
	Merged bool `cbor:",omitempty"`
}

func (stepRecord) RecordKind() handover.Kind { return "txns" }

// A versionRecord is a Record's Version, which is 0 while that is being made.
type versionRecord struct {
	Dir     string
	Index   int
	Version versions.ID
}

func (versionRecord) RecordKind() handover.Kind { return "txnv" }

// lasting is a transaction's part of the handover. It is guarded by the transaction's mu.
type lasting struct {
	// memory is nil if no successor is to go on with the transaction.
	memory  *handover.Memory
	live    handover.Record
	settled int
	// others has its other records, some of which may have been deleted.
	others []*handover.Record
	// steps has those that were inherited, by their numbers.
	steps []*Txn
	// claimed is set once an inherited transaction has been resumed.
	claimed bool
	// wasClosing is set if the last daemon died in the flush of a commit.
	wasClosing bool
	// unclaimed is set if recovery ends it because no one has resumed it.
	unclaimed bool
}

// maxLeftRemembered bounds a record that is saved anew for each name.
const maxLeftRemembered = 100

// remember follows each change of names, and of what a liveRecord has. The caller has t.mu.
func (t *shared) remember() {
	if t.memory != nil {
		left := t.left[:min(len(t.left), maxLeftRemembered)]
		t.memory.Save(&t.live, &liveRecord{t.path, t.settled, t.doomed != nil, t.keepsNothing, left})
	}
}

// changeNames runs a change that a successor would have to finish or take back.
func (t *shared) changeNames(change func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := change()
	t.settled = len(t.records)
	t.remember()
	return err
}

func (t *shared) newRecord() *handover.Record {
	r := new(handover.Record)
	t.others = append(t.others, r)
	return r
}

// setFile notes how much of a file can be taken back. The caller has t.mu.
func (t *Txn) setFile(id FileID, f fileState) {
	was := t.files[id]
	f.record = was.record
	if f == was {
		return
	}
	if t.memory != nil {
		if f.record == nil {
			f.record = t.newRecord()
		}
		t.memory.Save(f.record, &fileRecord{t.Ref(), id, f.own, f.sized, f.copied, f.attributed, f.listed, f.size, f.modified})
	}
	t.files[id] = f
}

func (t *Txn) dropFile(id FileID) {
	if r := t.files[id].record; r != nil {
		t.memory.Delete(r)
	}
	delete(t.files, id)
}

// decide gives a step its verdict. The caller has t.mu.
func (t *Txn) decide(merged bool) {
	if !t.decided && t.memory != nil {
		t.memory.Save(t.newRecord(), &stepRecord{t.Ref(), merged})
	}
	t.over, t.decided, t.merged = true, true, merged
}

// noteVersion returns what saves the Version of a record. A whole write has no use for that.
func (t *shared) noteVersion(index int) (save func()) {
	if t.memory == nil || t.header.Kind == Write {
		return func() {}
	}
	r := t.newRecord()
	return func() { t.memory.Save(r, &versionRecord{t.path, index, t.records[index].Version}) }
}

// forgetAll leaves nothing of the transaction to a successor.
func (t *shared) forgetAll() {
	if t.memory == nil {
		return
	}
	t.memory.Delete(&t.live)
	for _, r := range t.others {
		t.memory.Delete(r)
	}
	t.memory, t.others = nil, nil
}
