package fs

import (
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// controlBit is set in the id of every node under .ctl/.
const controlBit = 1 << 62

func isControl(id uint64) bool { return id&controlBit != 0 }

// controlFS is the part of the mount that is .ctl/.
type controlFS struct {
	f     *fileSystem
	tree  vfile.Tree
	files handleTable[*controlFile]

	mu     sync.Mutex
	lastID uint64
	byID   map[uint64]*controlNode
	byKey  map[controlKey]*controlNode
	// peeks counts the nodes that have been made under peekDir.
	peeks int
}

type controlKey struct {
	path string
	kind fs.FileMode
	// inode tells apart the files that have had the path.
	inode uint64
}

type controlNode struct {
	id   uint64
	key  controlKey
	path []string
	// These are guarded by the controlFS's mu.
	record  handover.Record
	lookups uint64
	info    vfile.Info
	// open has the node's open files that can describe themselves, by handle.
	open map[uint64]vfile.Stater
	// writers is how many of its opens can only write.
	writers int
}

// A controlFile is an open file or directory.
type controlFile struct {
	file    vfile.File
	entries []fuse.DirEntry
	// descriptors is how many count towards the share of the user uid.
	uid         uint32
	descriptors int
	// writers is 1 if it can only write.
	writers int
	// record is for a successor, and slot for the file's own state.
	record handover.Record
	slot   *handover.Slot
}

func newControlFS(f *fileSystem, tree vfile.Tree) *controlFS {
	return &controlFS{f: f, tree: tree, files: handleTable[*controlFile]{last: f.numbers()}, lastID: controlBit, byID: map[uint64]*controlNode{}, byKey: map[controlKey]*controlNode{}}
}

func (c *controlFS) node(id uint64) *controlNode {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byID[id]
}

func (c *controlFS) lookUp(caller vfile.Caller, path []string, out *fuse.EntryOut) error {
	info, err := c.tree.Stat(caller, path)
	if err != nil {
		return err
	}
	key := controlKey{strings.Join(path, "/"), info.Mode.Type(), info.Inode}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byKey[key]
	if n == nil {
		c.lastID++
		n = &controlNode{id: c.lastID, key: key, path: path}
		c.byID[n.id] = n
		// A write holds its inode's lock, so one that may block gets its own.
		if info.Static || !info.Mode.IsRegular() || info.Mode&0o222 == 0 {
			c.byKey[key] = n
		}
		c.limitPeeks(path)
	}
	n.lookups++
	if info.Measure != nil { // a program that is copying the file relies on the last size
		info.Size = n.info.Size
	}
	n.info = info
	c.save(n)
	out.NodeId, out.Attr = n.id, controlAttr(path, info)
	out.SetEntryTimeout(controlLife(info))
	out.SetAttrTimeout(controlLife(info))
	return nil
}

const (
	peekDir = "peek"
	// maxPeeks is how many unused nodes may gather under it.
	maxPeeks = 1024
)

// limitPeeks follows the making of a node. 'dsfs ls' reads each dataset once under peekDir, and the
// kernel would keep all those nodes. It forgets the unused ones when that directory's name expires.
// The caller has c.mu.
func (c *controlFS) limitPeeks(path []string) {
	if len(path) < 2 || path[0] != peekDir {
		return
	}
	c.peeks++
	if root := c.byKey[controlKey{kind: fs.ModeDir}]; root != nil && c.peeks%maxPeeks == 0 {
		go c.f.kernel.ExpireEntry(root.id, peekDir) // it waits for lookups in .ctl/
	}
}

// dummyPath is that of the nodes that enterDummy makes.
var dummyPath = []string{""}

// enterDummy gives the kernel an empty file for the announcer's call to act on.
// The kernel may not cache its name, so no other call can reach it.
func (c *controlFS) enterDummy(in *fuse.InHeader, out *fuse.EntryOut) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	n := &controlNode{id: c.lastID, path: dummyPath, lookups: 1, info: vfile.Info{Mode: 0o600, UID: in.Uid, GID: in.Gid}}
	c.byID[n.id] = n
	c.save(n)
	out.NodeId, out.Attr = n.id, controlAttr(n.path, n.info)
}

func (c *controlFS) forget(id, lookups uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.byID[id]
	n.lookups -= lookups
	if n.lookups > 0 {
		c.save(n)
	} else {
		c.f.Memory.Delete(&n.record)
		delete(c.byID, id)
		if c.byKey[n.key] == n {
			delete(c.byKey, n.key)
		}
	}
}

func (c *controlFS) getAttr(in *fuse.InHeader, out *fuse.AttrOut) fuse.Status {
	n := c.node(in.NodeId)
	info, err := c.tree.Stat(callerOf(in), n.path)
	found := err == nil && info.Mode.Type() == n.key.kind && info.Inode == n.key.inode
	if file := c.anyOpen(n); !found && file != nil { // its name has gone, but it may still grow
		info, err = file.Stat()
		found = err == nil
	}
	if found && info.Measure != nil && !c.hasWriters(n) {
		info.Size, err = info.Measure()
		if err != nil {
			return c.f.status(err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if found {
		n.info = info
	}
	out.Attr = controlAttr(n.path, n.info)
	out.SetTimeout(controlLife(n.info))
	return fuse.OK
}

func (c *controlFS) hasWriters(n *controlNode) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return n.writers > 0
}

func (c *controlFS) anyOpen(n *controlNode) vfile.Stater {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range n.open {
		return file
	}
	return nil
}

func controlLife(info vfile.Info) time.Duration {
	if info.Static {
		return time.Hour
	} else if info.Cached { // or else the kernel would ask for them before each read
		return time.Second
	}
	return 0
}

func controlAttr(path []string, info vfile.Info) fuse.Attr {
	attr := fuse.Attr{
		Ino: info.Number(path), Size: uint64(info.Size), Blocks: uint64(info.Size+511) / 512, Nlink: 1,
		Mode: fileType(info.Mode) | uint32(info.Mode.Perm()), Owner: fuse.Owner{Uid: info.UID, Gid: info.GID},
	}
	if info.ModTime.IsZero() {
		info.ModTime = time.Now()
	}
	attr.SetTimes(&info.ModTime, &info.ModTime, &info.ModTime)
	return attr
}

func fileType(mode fs.FileMode) uint32 {
	switch mode.Type() {
	case fs.ModeDir:
		return unix.S_IFDIR
	case fs.ModeSymlink:
		return unix.S_IFLNK
	}
	return unix.S_IFREG
}

func (c *controlFS) open(call call, in *fuse.OpenIn, out *fuse.OpenOut) error {
	c.f.hosts.beforeEnqueue()
	n, open := c.node(in.NodeId), &controlFile{uid: in.Uid}
	c.mu.Lock()
	open.descriptors = n.info.Descriptors
	c.mu.Unlock()
	if n.key.inode != 0 { // it stands for a backing file
		open.descriptors++
	}
	if open.descriptors > 0 {
		if err := c.f.descriptors.admit(in.Uid); err != nil {
			return err
		}
	}
	out.Fh = c.files.next()
	open.slot = c.f.Memory.NewSlot(out.Fh)
	call.slot = open.slot
	file, err := c.tree.Open(call, n.path, int(in.Flags))
	if err != nil {
		open.slot.Delete()
		return err
	}
	open.file = file
	c.add(&in.InHeader, n, out.Fh, open, int(in.Flags))
	out.OpenFlags = fuse.FOPEN_DIRECT_IO | fuse.FOPEN_NOFLUSH
	c.mu.Lock()
	cached := n.info.Cached
	c.mu.Unlock()
	if cached && c.f.hosts.alone() { // in a sysplex, each read must check the hold
		out.OpenFlags &^= fuse.FOPEN_DIRECT_IO
		c.f.kernel.ExpireAttributes(n.id)
	}
	if _, ok := file.(vfile.Stream); ok {
		out.OpenFlags |= fuse.FOPEN_STREAM | fuse.FOPEN_NONSEEKABLE
	}
	if _, ok := file.(vfile.Editor); ok {
		out.OpenFlags &^= fuse.FOPEN_NOFLUSH
	}
	return nil
}

// add records a new open, and registers it.
func (c *controlFS) add(in *fuse.InHeader, n *controlNode, fh uint64, open *controlFile, flags int) {
	c.f.Memory.Save(&open.record, &controlFileRecord{fh, n.id, in.Unique, callerOf(in), flags, open.descriptors, open.entries})
	c.register(n, fh, open, flags)
}

func (c *controlFS) register(n *controlNode, fh uint64, open *controlFile, flags int) {
	if flags&unix.O_ACCMODE == unix.O_WRONLY {
		open.writers = 1
	}
	c.f.descriptors.add(open.uid, open.descriptors)
	c.files.put(fh, open)
	c.mu.Lock()
	defer c.mu.Unlock()
	n.writers += open.writers
	if stater, ok := open.file.(vfile.Stater); ok {
		if n.open == nil {
			n.open = map[uint64]vfile.Stater{}
		}
		n.open[fh] = stater
	}
}

// openDummy opens a node that enterDummy has made.
func (c *controlFS) openDummy(in *fuse.InHeader, out *fuse.CreateOut) {
	out.Fh, out.OpenFlags = c.files.next(), fuse.FOPEN_DIRECT_IO|fuse.FOPEN_NOFLUSH
	c.add(in, c.node(out.NodeId), out.Fh, &controlFile{file: vfile.Snapshot(nil)}, unix.O_RDONLY)
}

// release closes a file or a directory.
func (c *controlFS) release(in *fuse.ReleaseIn) {
	open := c.files.remove(in.Fh)
	if open == nil { // the last daemon had closed it
		return
	}
	c.mu.Lock()
	if n := c.byID[in.NodeId]; n != nil {
		delete(n.open, in.Fh)
		n.writers -= open.writers
	}
	c.mu.Unlock()
	if open.file != nil {
		open.file.Close()
	}
	c.f.Memory.Commit(handover.Remove(&open.record), open.slot.Remove())
	c.f.descriptors.add(open.uid, -open.descriptors)
}

func (c *controlFS) truncate(call call, in *fuse.SetAttrIn) error {
	if fh, open := in.GetFh(); open {
		if editor, ok := c.editor(fh); ok {
			return editor.Truncate(call, int64(in.Size))
		}
	}
	if c.node(in.NodeId).key.inode != 0 { // the caller means a dataset to change
		return unix.EINVAL
	}
	return nil
}

// editor returns the open file, if it is one that can be edited.
func (c *controlFS) editor(fh uint64) (vfile.Editor, bool) {
	editor, ok := c.files.get(fh).file.(vfile.Editor)
	return editor, ok
}

// entriesPerDescriptor is how many entries of an open listing count as one descriptor
// towards its user's share, which so bounds their memory too.
const entriesPerDescriptor = 16

func (c *controlFS) openDir(in *fuse.OpenIn, out *fuse.OpenOut) error {
	path := c.node(in.NodeId).path
	if err := c.f.descriptors.admit(in.Uid); err != nil {
		return err
	}
	infos, err := c.tree.List(callerOf(&in.InHeader), path)
	if err != nil {
		return err
	}
	entries := []fuse.DirEntry{{Name: ".", Mode: unix.S_IFDIR}, {Name: "..", Mode: unix.S_IFDIR}}
	for _, info := range infos {
		entries = append(entries, fuse.DirEntry{Name: info.Name, Mode: fileType(info.Mode), Ino: vfile.Inode(append(slices.Clip(path), info.Name))})
	}
	out.Fh = c.files.next()
	c.add(&in.InHeader, c.node(in.NodeId), out.Fh, &controlFile{entries: entries, uid: in.Uid, descriptors: 1 + len(entries)/entriesPerDescriptor}, unix.O_RDONLY)
	return nil
}

func (c *controlFS) readDir(in *fuse.ReadIn, add func(fuse.DirEntry) bool) fuse.Status {
	entries := c.files.get(in.Fh).entries
	for _, e := range entries[min(in.Offset, uint64(len(entries))):] {
		if !add(e) {
			break
		}
	}
	return fuse.OK
}
