package fs

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// A controlNodeRecord is a node under .ctl/, for the daemon's successor.
type controlNodeRecord struct {
	ID, Lookups, Inode uint64
	Path               []string
	Mode               fs.FileMode
	UID, GID           uint32
	Size               int64 `cbor:",omitempty"`
	Descriptors        int   `cbor:",omitempty"`
	// Shared is set if each lookup of the path leads to this node.
	Shared, Static, Cached bool `cbor:",omitempty"`
}

func (controlNodeRecord) RecordKind() handover.Kind { return "cnod" }

// A controlFileRecord is one open of such a node.
type controlFileRecord struct {
	FH, Node, Opening uint64
	Caller            vfile.Caller
	Flags             int
	Descriptors       int `cbor:",omitempty"`
	// Entries is set for a directory.
	Entries []fuse.DirEntry `cbor:",omitempty"`
}

func (controlFileRecord) RecordKind() handover.Kind { return "cfil" }

// save records a node as it is now. The caller has c.mu.
func (c *controlFS) save(n *controlNode) {
	if m, info := c.f.Memory, &n.info; m != nil {
		m.Save(&n.record, &controlNodeRecord{
			ID: n.id, Lookups: n.lookups, Inode: n.key.inode, Path: n.path, Mode: info.Mode, UID: info.UID, GID: info.GID,
			Size: info.Size, Descriptors: info.Descriptors, Shared: c.byKey[n.key] == n, Static: info.Static, Cached: info.Cached,
		})
	}
}

// resume restores the nodes, and opens again the files that the kernel has open.
func (c *controlFS) resume(unanswered map[uint64]bool) error {
	m := c.f.Memory
	nodes, err := handover.Load[controlNodeRecord](m)
	if err != nil {
		return err
	}
	for _, r := range nodes {
		v := r.Value
		n := &controlNode{id: v.ID, key: controlKey{strings.Join(v.Path, "/"), v.Mode.Type(), v.Inode}, path: v.Path, lookups: v.Lookups, record: r.Record}
		n.info = vfile.Info{Mode: v.Mode, UID: v.UID, GID: v.GID, Size: v.Size, Inode: v.Inode, Descriptors: v.Descriptors, Static: v.Static, Cached: v.Cached}
		c.byID[n.id], c.lastID = n, max(c.lastID, n.id)
		if v.Shared {
			c.byKey[n.key] = n
		}
	}
	files, err := handover.Load[controlFileRecord](m)
	if err != nil {
		return err
	}
	slices.SortFunc(files, func(a, b handover.Inherited[controlFileRecord]) int { return cmp.Compare(a.Value.FH, b.Value.FH) })
	var ids []uint64
	files = slices.DeleteFunc(files, func(r handover.Inherited[controlFileRecord]) bool {
		if c.byID[r.Value.Node] == nil || unanswered[r.Value.Opening] {
			m.Delete(&r.Record)
			return true
		}
		ids = append(ids, r.Value.FH)
		return false
	})
	slots, err := m.ResumeSlots(ids)
	if err != nil {
		return err
	}
	for _, r := range files {
		c.reopen(&r.Value, r.Record, slots[r.Value.FH])
	}
	return nil
}

func (c *controlFS) reopen(r *controlFileRecord, record handover.Record, slot *handover.Slot) {
	n := c.node(r.Node)
	open := &controlFile{uid: r.Caller.UID, descriptors: r.Descriptors, entries: r.Entries, record: record, slot: slot}
	switch {
	case n.key.kind.IsDir():
	case slices.Equal(n.path, dummyPath):
		open.file = vfile.Snapshot(nil)
	default:
		var err error
		open.file, err = c.tree.Open(reopening{r.Caller, slot}, n.path, r.Flags)
		if err != nil && !errors.Is(err, handover.ErrNoState) { // that follows a close that was all but done
			c.f.Log.Warn("a control file that was open cannot be used any more", "file", n.key.path, "uid", open.uid, "error", err)
		}
		if err != nil {
			open.file = lostFile{}
		}
	}
	c.register(n, r.FH, open, r.Flags)
}

// reopening is the call by which a successor opens a control file again.
type reopening struct {
	caller vfile.Caller
	slot   *handover.Slot
}

func (r reopening) Caller() vfile.Caller { return r.caller }
func (r reopening) Slot() *handover.Slot { return r.slot }
func (reopening) Redone() bool           { return false }

func (r reopening) Commit(_ []byte, changes ...handover.Change) { r.slot.Memory().Commit(changes...) }

func (reopening) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
		return errors.New("it would have to wait")
	}
}

// A lostFile stands for one that could not be opened again.
type lostFile struct{}

func (lostFile) Read(vfile.Call, []byte, int64) (int, error) { return 0, unix.EIO }
func (lostFile) Write(vfile.Call, []byte) error              { return unix.EIO }
func (lostFile) Close()                                      {}
