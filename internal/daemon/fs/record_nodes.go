package fs

import (
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/handover"
)

// A nodeRecord is a node, for the daemon's successor. The kernel goes on using its id.
type nodeRecord struct {
	ID      uint64        `cbor:"1,keyasint"`
	File    fileRecord    `cbor:"2,keyasint"`
	Lookups uint64        `cbor:"3,keyasint"`
	Places  []placeRecord `cbor:"4,keyasint,omitempty"`
	// Mode, UID and GID answer for a file that has gone.
	Mode uint32 `cbor:"5,keyasint"`
	UID  uint32 `cbor:"6,keyasint,omitempty"`
	GID  uint32 `cbor:"7,keyasint,omitempty"`
	// Cached says that the kernel may have the latest place cached.
	Cached bool `cbor:"8,keyasint,omitempty"`
	// More is nil for most.
	More *nodeDetails `cbor:"9,keyasint,omitempty"`
}

func (nodeRecord) RecordKind() handover.Kind { return "node" }

type nodeDetails struct {
	Former           placeRecord `cbor:",omitzero"`
	Replacement      fileRecord  `cbor:",omitzero"`
	Retired, Leaving bool        `cbor:",omitempty"`
	Links            uint32      `cbor:",omitempty"`
	// These are of the lookup history. Via leaves out the threads that placeOf can answer without it.
	CachedAt          placeRecord         `cbor:",omitzero"`
	Cached, Following bool                `cbor:",omitempty"`
	Via               map[int]placeRecord `cbor:",omitempty"`
	Target            []byte              `cbor:",omitempty"`
	Mark              *mark.Mark          `cbor:",omitempty"`
}

type fileRecord struct {
	_             struct{} `cbor:",toarray"`
	Device, Inode uint64
}

func (id fileID) record() fileRecord { return fileRecord{Device: id.dev, Inode: id.ino} }
func (r fileRecord) id() fileID      { return fileID{r.Device, r.Inode} }

type placeRecord struct {
	_    struct{} `cbor:",toarray"`
	Dir  uint64
	Base string
}

func (at place) record() placeRecord {
	if at.dir == nil {
		return placeRecord{}
	}
	return placeRecord{Dir: at.dir.id, Base: at.base}
}

// placeOfRecord returns zero if the kernel has forgotten the directory. The caller has t.mu.
func (t *nodeTable) placeOfRecord(r placeRecord) place {
	if dir := t.byID[r.Dir]; dir != nil {
		return place{dir, r.Base}
	}
	return place{}
}

func (t *nodeTable) resumePlace(r placeRecord) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.placeOfRecord(r)
}

// save records a node as it is now. The caller has t.mu.
func (t *nodeTable) save(n *node) {
	if t.memory == nil || n == t.root || n.lookups == 0 {
		return
	}
	var places [1]placeRecord
	r := nodeRecord{ID: n.id, File: n.file.record(), Lookups: n.lookups, Places: places[:0], Mode: n.kind | n.attr.mode&0o7777, UID: n.attr.uid, GID: n.attr.gid}
	for _, at := range n.places() {
		r.Places = append(r.Places, at.record())
	}
	r.Cached = n.cached
	usual := len(r.Places) == 1 && (n.attr.links <= 1 || n.kind == unix.S_IFDIR)
	usual = usual && t.byFile[n.file] == n && !n.leaving && n.unstoredMark.Load() == nil
	if n.more != nil {
		h := &n.more.history
		r.Cached = h.cached && h.cachedAt == n.latest()
		usual = usual && h.until.IsZero() && (r.Cached || !h.cached) && n.more.target == nil
	}
	if !usual {
		r.More = t.detailsOf(n)
	}
	t.memory.Save(&n.record, &r)
}

func (t *nodeTable) detailsOf(n *node) *nodeDetails {
	full := n.expand()
	h := &full.history
	more := &nodeDetails{
		Former: full.former.record(), Retired: t.byFile[n.backingFile()] != n, Leaving: n.leaving, Links: n.attr.links,
		CachedAt: h.cachedAt.record(), Cached: h.cached, Following: h.following(), Target: full.target, Mark: n.unstoredMark.Load(),
	}
	if id := n.replacement.Load(); id != nil {
		more.Replacement = id.record()
	}
	otherwise := n.placeWithoutLookup()
	for tid, at := range h.via {
		if at == otherwise {
			continue
		}
		if more.Via == nil {
			more.Via = map[int]placeRecord{}
		}
		more.Via[tid] = at.record()
	}
	return more
}

// saveNode is save for a caller that does not have t.mu.
func (t *nodeTable) saveNode(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.save(n)
}

// resume restores the last daemon's nodes.
func (t *nodeTable) resume() error {
	records, err := handover.Load[nodeRecord](t.memory)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range records {
		v := r.Value
		n := &node{id: v.ID, file: v.File.id(), kind: v.Mode & unix.S_IFMT, lookups: v.Lookups, record: r.Record}
		n.attr = toldAttr{mode: v.Mode, links: 1, uid: v.UID, gid: v.GID}
		t.byID[n.id], t.lastID = n, max(t.lastID, n.id)
	}
	for _, r := range records {
		t.resumeNode(t.byID[r.Value.ID], &r.Value)
	}
	return err
}

func (t *nodeTable) resumeNode(n *node, r *nodeRecord) {
	more := r.More
	if more == nil && len(r.Places) == 1 {
		n.only[0] = t.placeOfRecord(r.Places[0])
		n.cached = r.Cached && n.only[0].dir != nil
	}
	if more == nil {
		t.byFile[n.file] = n
		return
	}
	full := n.expand()
	for _, p := range r.Places {
		if at := t.placeOfRecord(p); at.dir != nil {
			full.places = append(full.places, at)
		}
	}
	full.former, n.leaving, n.attr.links, full.target = t.placeOfRecord(more.Former), more.Leaving, more.Links, more.Target
	n.unstoredMark.Store(more.Mark)
	full.history = lookupHistory{cachedAt: t.placeOfRecord(more.CachedAt), cached: more.Cached, via: map[int]place{}}
	if more.Following {
		full.history.follow(time.Now())
	}
	for tid, p := range more.Via {
		full.history.via[tid] = t.placeOfRecord(p)
	}
	if more.Replacement != (fileRecord{}) {
		n.replacement.Store(new(more.Replacement.id()))
	}
	if !more.Retired {
		t.index(n)
	}
}
