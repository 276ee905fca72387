package versions

import (
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// An entry is what thinning needs to know of a version.
type entry struct {
	// path is the version's place in the backing directory.
	path  string
	id    ID
	why   Reason
	owner uint32
	// bytes is the room that the version takes.
	bytes int64
	// scan is the number of the last scan that began before the entry was put.
	scan int
}

// blockSize is the least that a version is taken to cost: it has a name and an inode,
// and often a directory of its own.
const blockSize = 4096

// An index lists the versions in memory. It learns of those from before the mount, and
// of other hosts' versions, from a scan. It may list a version that has gone.
type index struct {
	mu sync.Mutex
	// entries is keyed by keyOf.
	entries map[string]entry
	bytes   int64
	// pinned counts the users of each version that must not be thinned.
	pinned map[string]int
	// scans counts the scans that have begun. scanning is closed when the last one ends.
	scans    int
	scanning chan struct{}
}

func (x *index) init() {
	x.entries = map[string]entry{}
	x.pinned = map[string]int{}
}

// keyOf returns a version's path as far as its ID.
func keyOf(path string) string { return path[:strings.LastIndexByte(path, '/')+1+len(idLayout)] }

// version returns what an entry stands for.
func (e entry) version() Version {
	name, file := path.Split(strings.TrimPrefix(e.path, versionsDir+"/"))
	v, _ := parseVersion(path.Clean(name), file) // put made the path
	return v
}

func (x *index) find(name string, id ID) (entry, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	e, ok := x.entries[path.Join(versionsDir, name, id.String())]
	return e, ok
}

// put adds a version, and returns how many there are and what they take.
func (x *index) put(v Version, st *unix.Stat_t) (count int, bytes int64) {
	e := entry{path: v.path(), id: v.ID, why: v.Why, owner: st.Uid, bytes: max(st.Blocks*512, blockSize)}
	x.mu.Lock()
	defer x.mu.Unlock()
	e.scan = x.scans
	x.bytes += e.bytes - x.entries[keyOf(e.path)].bytes
	x.entries[keyOf(e.path)] = e
	return len(x.entries), x.bytes
}

// remove forgets a version.
func (x *index) remove(path string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.forget(path)
}

func (x *index) forget(path string) {
	x.bytes -= x.entries[keyOf(path)].bytes
	delete(x.entries, keyOf(path))
}

// claim forgets a version that is to be thinned, unless it is pinned or another
// caller has claimed it.
func (x *index) claim(path string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, listed := x.entries[keyOf(path)]; !listed || x.pinned[path] > 0 {
		return false
	}
	x.forget(path)
	return true
}

func (x *index) pin(path string, change int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.pinned[path] += change
	if x.pinned[path] == 0 {
		delete(x.pinned, path)
	}
}

func (x *index) snapshot() []entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.AppendSeq(make([]entry, 0, len(x.entries)), maps.Values(x.entries))
}

func (x *index) unpinned() []entry {
	all := x.snapshot()
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.DeleteFunc(all, func(e entry) bool { return x.pinned[e.path] > 0 })
}

func (x *index) usage() (count int, bytes int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.entries), x.bytes
}

// beginScan returns a channel that is closed when a scan has ended, and whether the
// caller must make that scan. Unless again is set, any earlier scan will do.
func (x *index) beginScan(again bool) (done chan struct{}, mine bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.scanning != nil && (!again || !closed(x.scanning)) {
		return x.scanning, false
	}
	x.scans++
	x.scanning = make(chan struct{})
	return x.scanning, true
}

// endScan forgets the versions that the scan did not find.
func (x *index) endScan() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, e := range x.entries {
		if e.scan < x.scans {
			x.forget(e.path)
		}
	}
	close(x.scanning)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// scan fills the index from the disk, once or again. It gives up when stop is closed.
func (s *Store) scan(again bool, stop <-chan struct{}) {
	done, mine := s.index.beginScan(again)
	if !mine {
		<-done
		return
	}
	defer s.index.endScan()
	for v, err := range s.Beneath(".") {
		if closed(stop) {
			return
		}
		if err != nil {
			s.Log.Warn("some versions cannot be listed, so they are not thinned", "error", err)
		} else if st, err := s.files.Stat(v.path()); err == nil {
			s.index.put(v, &st)
		}
	}
}

// added notes a new version, and wakes what has to act on it.
func (s *Store) added(v Version, st *unix.Stat_t) {
	count, bytes := s.index.put(v, st)
	if count == 1 {
		s.look() // the next writer may come before watchRoom has woken
		wake(s.room.changed)
	}
	if bytes > s.thinAt.Load() || count > maxVersions {
		wake(s.overfull)
	}
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Pin keeps this daemon from thinning a version, until release is called.
func (s *Store) Pin(v Version) (release func()) {
	s.index.pin(v.path(), +1)
	return func() { s.index.pin(v.path(), -1) }
}
