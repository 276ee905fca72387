package fs

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/brief"
	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/handover"
)

// A fileID identifies a backing file.
type fileID struct{ dev, ino uint64 }

func idOf(st *unix.Stat_t) fileID { return fileID{st.Dev, st.Ino} }

// A place is a name in a directory.
type place struct {
	dir  *node
	base string
}

// A node is a backing file that the kernel knows. There may be millions, so it is kept small.
type node struct {
	id   uint64
	file fileID
	opens
	// replacement is set once a whole write has put another backing file in the
	// place of file. The node goes on showing the number of file until its last close.
	replacement atomic.Pointer[fileID]
	// write is the whole write in progress, or the one that retired the node.
	write atomic.Pointer[wholeWrite]
	// unstoredMark is a mark that the backing filesystem could not store.
	unstoredMark atomic.Pointer[mark.Mark]
	// kind is the file's type, as in S_IFMT.
	kind uint32

	// The rest is guarded by the table's mu.
	record  handover.Record
	lookups uint64
	attr    toldAttr
	whereabouts
}

// toldAttr is the gist of what the kernel was last told of a file.
type toldAttr struct {
	size                  uint64
	modified, changed     int64
	mode, links, uid, gid uint32
}

// backingFile returns the file that the node stands for now.
func (n *node) backingFile() fileID {
	if id := n.replacement.Load(); id != nil {
		return *id
	}
	return n.file
}

func (n *node) is(st *unix.Stat_t) bool {
	return idOf(st) == n.backingFile() && st.Mode&unix.S_IFMT == n.kind
}

type nodeTable struct {
	root   *node
	memory *handover.Memory
	// replaced counts the nodes in byFile that have a replacement.
	replaced atomic.Int32

	mu     brief.Mutex
	lastID uint64
	byID   map[uint64]*node
	byFile map[fileID]*node
}

func newNodeTable(root *unix.Stat_t, memory *handover.Memory) *nodeTable {
	n := &node{id: fuse.FUSE_ROOT_ID, file: idOf(root), kind: unix.S_IFDIR, lookups: 1}
	return &nodeTable{root: n, memory: memory, lastID: n.id, byID: map[uint64]*node{n.id: n}, byFile: map[fileID]*node{n.file: n}}
}

// get fails for a control file, which no call on datasets may touch.
func (t *nodeTable) get(id uint64) (*node, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil {
		return n, nil
	}
	return nil, unix.EPERM
}

// find returns the node of a backing file, or nil.
func (t *nodeTable) find(st *unix.Stat_t) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byFile[idOf(st)]; n != nil && n.is(st) {
		return n
	}
	return nil
}

// inode returns the number that the mount shows for a backing file. Other
// filesystems may be mounted within the backing directory.
func (t *nodeTable) inode(id fileID) uint64 {
	if t.replaced.Load() > 0 {
		t.mu.Lock()
		if n := t.byFile[id]; n != nil {
			id = n.file
		}
		t.mu.Unlock()
	}
	return t.number(id)
}

// number is inode for a file that is no node's replacement.
func (t *nodeTable) number(id fileID) uint64 {
	if id.dev == t.root.file.dev {
		return id.ino
	}
	const goldenRatio, spareBits = 0x9e3779b97f4a7c15, (1<<20 - 1) << 42
	return id.ino ^ (id.dev*goldenRatio>>2)&spareBits ^ 1<<41
}

// enter counts a lookup by a thread of the file at a place, which is zero for
// an unnamed file. It reports whether the kernel may remember the name, which it
// may not if the caller says that the name is volatile.
func (t *nodeTable) enter(at place, st *unix.Stat_t, tid int, volatile bool) (n *node, cacheable bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n = t.byFile[idOf(st)]
	if n == nil || !n.is(st) || n.leaving {
		if n != nil {
			t.unindex(n)
			t.save(n)
		}
		t.lastID++
		n = &node{id: t.lastID, file: idOf(st), kind: st.Mode & unix.S_IFMT}
		t.byID[n.id], t.byFile[n.file] = n, n
	}
	linked := n.kind != unix.S_IFDIR && st.Nlink > 1
	if n.kind == unix.S_IFDIR && n.holds(at.dir) {
		return nil, false, unix.ELOOP
	}
	n.lookups++
	n.attr.mode, n.attr.uid, n.attr.gid, n.attr.links = st.Mode, st.Uid, st.Gid, uint32(st.Nlink)
	defer t.save(n)
	if at.dir == nil {
		return n, false, nil
	}
	return n, n.foundAt(at, tid, linked, volatile), nil
}

// holds reports whether n is dir or a directory above it.
func (n *node) holds(dir *node) bool {
	for ; dir != nil; dir = dir.latest().dir {
		if dir == n {
			return true
		}
	}
	return false
}

func (t *nodeTable) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || n == t.root {
		return
	}
	n.lookups -= lookups
	if n.lookups == 0 {
		delete(t.byID, id)
		t.unindex(n)
		t.memory.Delete(&n.record)
	}
	t.save(n)
}

func (t *nodeTable) index(n *node) {
	id := n.backingFile()
	if stale := t.byFile[id]; stale != nil {
		t.unindex(stale)
		t.save(stale)
	}
	t.byFile[id] = n
	if id != n.file {
		t.replaced.Add(1)
	}
}

func (t *nodeTable) unindex(n *node) {
	if id := n.backingFile(); t.byFile[id] == n {
		delete(t.byFile, id)
		if id != n.file {
			t.replaced.Add(-1)
		}
	}
}

// replace makes a node stand for another backing file.
func (t *nodeTable) replace(n *node, id fileID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unindex(n)
	n.replacement.Store(&id)
	t.index(n)
	t.save(n)
}

// unreplace makes a node stand for its first file again.
func (t *nodeTable) unreplace(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unindex(n)
	n.replacement.Store(nil)
	t.index(n)
	t.save(n)
}

// withReplacements returns the nodes that have one, and have not been retired.
func (t *nodeTable) withReplacements() (all []*node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, n := range t.byFile {
		if id != n.file {
			all = append(all, n)
		}
	}
	return all
}

// retire makes the next lookup of a node's file give the kernel a new node. An
// open that comes by the old one is retried, as after any replacement.
func (t *nodeTable) retire(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unindex(n)
	t.save(n)
}

// aboutToRemove returns the node, or nil, of a file that a call may now unlink.
// The call then reports to removed or kept.
func (t *nodeTable) aboutToRemove(st *unix.Stat_t) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byFile[idOf(st)]
	if n != nil {
		n.leaving = links(st) == 1
		t.save(n)
	}
	return n
}

// kept notes that a node was not removed after all.
func (t *nodeTable) kept(n *node) {
	if n != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		n.leaving = false
		t.save(n)
	}
}

// removed notes that a node, which had some links, has lost a place.
func (t *nodeTable) removed(n *node, at place, links uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.save(n)
	more := n.expand()
	more.places, more.former = slices.DeleteFunc(more.places, func(p place) bool { return p == at }), at
	n.attr.links = uint32(links) - 1
	if n.attr.links == 0 || n.kind == unix.S_IFDIR {
		n.attr.links = 0
		t.unindex(n) // its number may now be reused
	}
}

// moved notes that the file that st describes has changed places.
func (t *nodeTable) moved(from, to place, st *unix.Stat_t) {
	n := t.find(st)
	if n == nil {
		return
	}
	if namesCanSlip && n.kind == unix.S_IFREG && !n.isOpen() {
		t.retire(n)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !n.holds(to.dir) {
		more := n.expand()
		more.places = append(slices.DeleteFunc(more.places, func(p place) bool { return p == from }), to)
		more.history.follow(time.Now())
		t.save(n)
	}
}

// name returns the dataset name of a place. Beneath a directory that has been
// removed, it is the name that the place had.
func (t *nodeTable) name(at place) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return at.name()
}

func (at place) name() string {
	var room [16]string
	parts := room[:0]
	for ; at.dir != nil; at = at.dir.latest() {
		parts = append(parts, at.base)
	}
	if len(parts) == 0 {
		return "."
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/")
}

// names returns the known names of a node, the latest first.
func (t *nodeTable) names(n *node) []string {
	if n == t.root {
		return []string{"."}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	names := make([]string, 0, len(n.places()))
	for _, at := range slices.Backward(n.places()) {
		names = append(names, at.name())
	}
	return names
}

// attr returns what the kernel was last told of a file, well enough to answer for one that has gone.
func (t *nodeTable) attr(n *node) fuse.Attr {
	t.mu.Lock()
	told := n.attr
	t.mu.Unlock()
	const blockSize = 512
	attr := fuse.Attr{
		Ino: t.number(n.file), Size: told.size, Blocks: (told.size + blockSize - 1) / blockSize,
		Mode: told.mode, Nlink: told.links, Owner: fuse.Owner{Uid: told.uid, Gid: told.gid},
	}
	if n.isGhost() {
		attr.Ino = unknownInode
	}
	modified, changed := time.Unix(0, told.modified), time.Unix(0, told.changed)
	attr.SetTimes(&modified, &modified, &changed)
	return attr
}

// describe converts a node's attributes for the kernel, and remembers them.
func (t *nodeTable) describe(n *node, st *unix.Stat_t) fuse.Attr {
	attr := fuse.Attr{
		Ino: t.inode(n.file), Size: uint64(st.Size), Blocks: uint64(st.Blocks), Blksize: uint32(st.Blksize),
		Mode: st.Mode, Nlink: uint32(st.Nlink), Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid}, Rdev: uint32(st.Rdev),
		Atime: uint64(st.Atim.Sec), Atimensec: uint32(st.Atim.Nsec),
		Mtime: uint64(st.Mtim.Sec), Mtimensec: uint32(st.Mtim.Nsec),
		Ctime: uint64(st.Ctim.Sec), Ctimensec: uint32(st.Ctim.Nsec),
	}
	if n == t.root && attr.Nlink > 2 {
		attr.Nlink-- // for the hidden state directory
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	n.attr = toldAttr{attr.Size, st.Mtim.Nano(), st.Ctim.Nano(), st.Mode, attr.Nlink, st.Uid, st.Gid}
	return attr
}
