package txn

import (
	"path"
	"sync"
)

// A reachIndex has the directories above the names in a transaction's records.
type reachIndex struct {
	mu   sync.Mutex
	dirs map[string]struct{}
}

func (x *reachIndex) add(r *Record) {
	if !r.isChange() || r.Snapshot != nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.dirs == nil {
		x.dirs = map[string]struct{}{}
	}
	for _, name := range r.names() {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, known := x.dirs[dir]; known {
				break
			}
			x.dirs[dir] = struct{}{}
		}
	}
}

func (x *reachIndex) has(dir string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	_, ok := x.dirs[dir]
	return ok
}

// RenameDirectory runs rename, which moves a directory or exchanges it with another, and
// keeps true the records that other transactions have of the names beneath it. by is the
// transaction that the rename is part of, or nil. The caller lets no change begin there
// meanwhile.
func (j *Journal) RenameDirectory(by *Txn, from, to string, exchange bool, rename func() error) error {
	var affected []*shared
	for _, t := range j.all() {
		if (by == nil || t != by.shared) && (t.reach.has(from) || exchange && t.reach.has(to)) {
			affected = append(affected, t)
		}
	}
	if len(affected) == 0 {
		return rename()
	}
	st, err := j.store.Stat(from)
	if err != nil {
		return err
	}
	// A crash may come on either side of the rename. Recovery then looks for the inode.
	r := Record{Op: moving, Name: from, To: to, Exchange: exchange, Inode: st.Ino}
	for _, t := range affected {
		if err := t.noteMove(r); err != nil {
			return err
		}
	}
	if err := rename(); err != nil {
		return err
	}
	j.crashPoint()
	r.Op = moved
	for _, t := range affected {
		_ = t.noteMove(r) // without it, recovery looks for the inode
	}
	return nil
}

func (t *shared) noteMove(r Record) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.dir < 0 {
		return nil
	}
	if r.Op == moving {
		return t.append(r)
	}
	t.follow(&r, t.records)
	if !t.ordered {
		if err := t.flushNames([]string{path.Dir(r.Name), path.Dir(r.To)}); err != nil {
			return err
		}
	}
	return t.append(r)
}

// follow changes the names in records for a directory's rename.
func (t *shared) follow(move *Record, records []Record) {
	renamed := func(name string) string {
		name, ok := rebase(name, move.Name, move.To)
		if !ok && move.Exchange {
			name, _ = rebase(name, move.To, move.Name)
		}
		return name
	}
	for i := range records {
		r := &records[i]
		if r.Op == spared && t.spared[r.Name] {
			r.Name = renamed(r.Name)
			t.spared[r.Name] = true
		} else if r.isChange() && r.Snapshot == nil {
			r.Name, r.To = renamed(r.Name), renamed(r.To)
			t.reach.add(r)
		}
	}
}

// followAll applies the renames in a log that has been read.
func (t *shared) followAll() {
	for i := range t.records {
		r := &t.records[i]
		if r.Op == moved || r.Op == moving && !t.confirmed(i) && t.hasMoved(r) {
			t.follow(r, t.records[:i])
		}
	}
}

// confirmed reports whether a later record tells of the same directory.
func (t *shared) confirmed(index int) bool {
	for _, r := range t.records[index+1:] {
		if (r.Op == moved || r.Op == moving) && r.Inode == t.records[index].Inode {
			return true
		}
	}
	return false
}

func (t *shared) hasMoved(r *Record) bool {
	t.journal.store.Refresh(r.To)
	st, err := t.journal.store.Stat(r.To)
	return err == nil && st.Ino == r.Inode
}
