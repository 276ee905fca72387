package txn

import (
	"hash/crc32"
	"maps"
	"path"
	"sync"
)

// An Entry is what a name in a directory was before a transaction changed it.
type Entry struct {
	Existed bool
	Ino     uint64
	// Mode has the type of the file too.
	Mode uint32
}

// A listing has the first state of each name that a transaction has changed.
type listing struct {
	mu   sync.Mutex
	dirs map[FileID]map[string]Entry
}

// Before returns what the names that the transaction has changed in a directory were
// before. It needs Options.Tree, and never waits for the disk.
func (t *Txn) Before(dir FileID) map[string]Entry {
	t.listing.mu.Lock()
	defer t.listing.mu.Unlock()
	return maps.Clone(t.listing.dirs[dir])
}

// Was is Before for one name. It reports whether that has been changed.
func (t *Txn) Was(dir FileID, base string) (Entry, bool) {
	t.listing.mu.Lock()
	defer t.listing.mu.Unlock()
	entry, changed := t.listing.dirs[dir][base]
	return entry, changed
}

func (l *listing) note(at *target) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dirs == nil {
		l.dirs = map[FileID]map[string]Entry{}
	}
	dir := IDOf(&at.parent)
	if l.dirs[dir] == nil {
		l.dirs[dir] = map[string]Entry{}
	}
	if _, known := l.dirs[dir][at.base]; known {
		return
	}
	var entry Entry
	if at.st != nil {
		entry = Entry{Existed: true, Ino: at.st.Ino, Mode: at.st.Mode}
	}
	l.dirs[dir][at.base] = entry
}

// aboutToChange notes what a name and its directory are like before the name changes.
func (t *Txn) aboutToChange(at *target) error {
	if t.header.Tree {
		t.listing.note(at)
	}
	return t.noteListing(at)
}

// The times of a larger directory are not restored, since its names would take long to
// read. A job may have very many steps, so theirs is the lower limit.
const (
	maxListedSize       = 16 << 20
	maxListedSizeInStep = 64 << 10
)

// noteListing journals the times of a target's directory, with a checksum of its names.
// An outsider may add a name meanwhile, and the old times would then hide that.
func (t *Txn) noteListing(at *target) error {
	id := IDOf(&at.parent)
	f := t.files[id]
	if !t.header.Tree || f.own || f.listed || at.parent.Size > maxListedSize || t.step != 0 && at.parent.Size > maxListedSizeInStep {
		return nil
	}
	if sum, err := sumOfNames(place{at.dir, "."}); err == nil { // the daemon need not be able to read it
		if err := t.record(Record{Op: Listed, Name: path.Dir(at.name), Dir: true, Attrs: attrsOf(&at.parent), Sum: &sum}); err != nil {
			return err
		}
	}
	f.listed = true
	t.files[id] = f
	return nil
}

func sumOfNames(dir place) (sum uint32, err error) {
	names, err := dir.list(0)
	for _, name := range names {
		sum += crc32.ChecksumIEEE([]byte(name))
	}
	return sum, err
}
