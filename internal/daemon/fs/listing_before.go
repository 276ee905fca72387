package fs

import (
	"path"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// unknownInode is the number by which FUSE says that it has none for a name.
const unknownInode = 0xffffffff

// listAsBefore returns all of a directory, with its names as they were before the
// jobs that a thread is not in. It returns nil if no job can have changed them. The
// caller has l.mu.
func (f *fileSystem) listAsBefore(l *listing, tid int) ([]fuse.DirEntry, error) {
	marks := f.provisionsIn(l.node, tid)
	if len(marks) == 0 && !f.Locks.AnyAtomic() {
		return nil, nil
	}
	if _, err := unix.Seek(l.fd, 0, unix.SEEK_SET); err != nil {
		return nil, err
	}
	l.pending, l.offset = nil, 0
	entries := []fuse.DirEntry{}
	err := f.listOn(l, tid, true, func(e fuse.DirEntry) bool {
		entries = append(entries, e)
		return true
	})
	// A job marks a name before it changes it, and may have begun or ended meanwhile.
	return asBefore(entries, append(marks, f.provisionsIn(l.node, tid)...)), err
}

// provisionsIn returns the marks in a directory that a thread's listing must allow for.
func (f *fileSystem) provisionsIn(dir *node, tid int) []locks.Provision {
	if !f.Locks.AnyProvisional() || tid == 0 {
		return nil
	}
	party := f.Locks.Describe(vfile.Caller{TID: tid})
	marks := f.Locks.ProvisionsIn(f.nodes.name(f.placeAsked(dir, tid)), func(job enq.Token) bool { return f.Locks.IsMember(party, job) })
	if len(marks) > 0 && proc.IsCommand(tid) {
		return nil
	}
	return marks
}

// asBefore takes provisional changes out of a listing, and numbers its entries from
// 1. Of several marks on one name, the first counts.
func asBefore(entries []fuse.DirEntry, marks []locks.Provision) []fuse.DirEntry {
	was := map[string]uint32{}
	for _, p := range slices.Backward(marks) {
		was[path.Base(p.Name)] = p.Before.Kind
	}
	entries = slices.DeleteFunc(entries, func(e fuse.DirEntry) bool {
		kind, marked := was[e.Name]
		if marked && kind == e.Mode&unix.S_IFMT {
			delete(was, e.Name)
			return false
		}
		return marked
	})
	for name, kind := range was {
		if kind != 0 {
			entries = append(entries, fuse.DirEntry{Name: name, Mode: kind, Ino: unknownInode})
		}
	}
	for i := range entries {
		entries[i].Off = uint64(i + 1)
	}
	return entries
}
