package whole

import (
	"slices"

	"dsfs/internal/daemon/txn"
)

// Ref names the write for the daemon's successor. w may be nil.
func (w *Write) Ref() txn.Ref {
	if w == nil {
		return txn.Ref{}
	}
	return w.txn.Ref()
}

// Resume returns a write of the last daemon, or txn.ErrEnded. open is told the dataset's
// name, and whether Replace has given that another file. It returns a descriptor of the
// file that is being written, which stays the caller's.
func (j *Journal) Resume(ref txn.Ref, by Writer, fence func() error, open func(name string, replaced bool) (int, error)) (*Write, error) {
	t, err := j.Txns.Resume(ref, txn.Options{Fence: fence})
	if err != nil {
		return nil, err
	}
	w := &Write{journal: j, txn: t, stop: by.Stop, file: -1}
	records := slices.DeleteFunc(t.Records(), func(r txn.Record) bool { return r.Op == txn.Listed })
	has := func(op txn.Op) bool {
		return slices.ContainsFunc(records, func(r txn.Record) bool { return r.Op == op })
	}
	if len(records) > 0 {
		w.name, w.removed, w.created = records[0].Name, has(txn.Removed), has(txn.Created)
	}
	_, decided := t.Decided()
	fd, err := open(w.name, has(txn.Replaced) && !decided)
	if err == nil && !decided {
		err = w.follow(fd)
	}
	j.track(w, true)
	return w, err
}

// Decided is that of the transaction.
func (w *Write) Decided() (committed, decided bool) { return w.txn.Decided() }
