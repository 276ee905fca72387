package fs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
)

// A listing is one open of a directory. Its offsets are the backing directory's.
type listing struct {
	fh, opening uint64
	node        *node
	fd          int
	uid         uint32

	mu sync.Mutex
	// pending has the entries from offset on that have been read but not sent.
	pending []byte
	offset  uint64
	// undone is the count of undone writes when they were read.
	undone uint64
	// before, unless it is nil, has all the entries, as listAsBefore returned them.
	before []fuse.DirEntry
	record handover.Record
}

func (f *fileSystem) OpenDir(interrupted <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if err := f.descriptors.admit(in.Uid); err != nil {
		return f.status(err)
	}
	return f.status(f.afterVerdict(f.call(interrupted, &in.InHeader), in.NodeId, func(n *node, dir int) error {
		// Open through /proc: opening "." needs search permission, and listing needs only read.
		fd, err := unix.Open(store.FDPath(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			f.descriptors.add(in.Uid, 1)
			l := &listing{fh: f.listings.next(), opening: in.Unique, node: n, fd: fd, uid: in.Uid}
			f.saveListing(l)
			f.listings.put(l.fh, l)
			out.Fh = l.fh
		}
		return err
	}))
}

func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) {
	if l := f.listings.remove(in.Fh); l != nil {
		f.Memory.Delete(&l.record)
		_ = unix.Close(l.fd)
		f.descriptors.add(l.uid, -1)
	}
}

func (f *fileSystem) FsyncDir(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return f.status(f.sync(f.listings.get(in.Fh).fd, in))
}

func (f *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.status(f.list(f.listings.get(in.Fh), in, out.AddDirEntry))
}

// ReadDirPlus sends attributes with the names only while programs go on to use the
// files, as rm -r and grep -r do. That saves a round trip for each. A program such
// as find wants only names, and would wait for every inode to be read.
func (f *fileSystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	l, last := f.listings.get(in.Fh), f.fileLookedUp.Load()
	wanted := last != nil && time.Since(*last) < cacheLife
	return f.status(f.list(l, in, func(e fuse.DirEntry) bool {
		entry := out.AddDirLookupEntry(e)
		if entry == nil || !wanted || e.Name == "." || e.Name == ".." {
			return entry != nil
		}
		// An entry can be left without attributes. The kernel then asks for itself.
		at := place{l.node, e.Name}
		if lock := f.names.TryUse(func() []string { return []string{f.nodes.name(at)} }); lock != nil {
			defer lock.Unlock()
			_ = f.lookUp(l.fd, at, int(in.Pid), entry)
		}
		return true
	}))
}

// list passes entries to add until that has no more room.
func (f *fileSystem) list(l *listing, in *fuse.ReadIn, add func(fuse.DirEntry) bool) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if in.Offset == 0 {
		had := l.before != nil
		l.before, err = f.listAsBefore(l, int(in.Pid))
		if had || l.before != nil {
			f.saveListing(l)
		}
	}
	if l.before != nil || err != nil {
		for i := in.Offset; err == nil && i < uint64(len(l.before)) && add(l.before[i]); {
			i++
		}
		return err
	}
	if in.Offset != l.offset {
		if err := l.seek(in.Offset); err != nil {
			return err
		}
	}
	return f.listOn(l, int(in.Pid), false, add)
}

func (l *listing) seek(offset uint64) error {
	_, err := unix.Seek(l.fd, int64(offset), unix.SEEK_SET)
	if err == nil {
		l.pending, l.offset = nil, offset
	}
	return err
}

// listOn is list from the listing's present offset. Unless it is to list all, it keeps an
// error for the next call if it has added anything.
func (f *fileSystem) listOn(l *listing, tid int, all bool, add func(fuse.DirEntry) bool) error {
	for sent := false; ; {
		if len(l.pending) == 0 {
			buffer := make([]byte, 8192)
			l.undone = f.writes.undone.Load()
			n, err := unix.Getdents(l.fd, buffer)
			if n <= 0 {
				if sent && !all { // the kernel must hear of the lookups that were counted
					return nil
				}
				return err
			}
			l.pending = buffer[:n]
		}
		var e fuse.DirEntry
		size := e.Parse(l.pending)
		e.Ino = f.nodes.inode(fileID{l.node.file.dev, e.Ino})
		at := place{l.node, e.Name}
		listed := !f.reserved(at) && !f.isNFSLeftover(e.Name) && !f.unlisted(at, tid)
		if l.undone != f.writes.undone.Load() && l.seek(l.offset) == nil { // the entry may be that of a write that failed
			continue
		}
		if listed {
			if !add(e) {
				return nil
			}
			sent = true
		}
		l.pending, l.offset = l.pending[size:], e.Off
	}
}
