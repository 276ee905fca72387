package fs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset/record"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// A record format belongs to a name. So a file that has none takes that of the
// file that it replaces, as with sed -i, rsync and mv.

// keepingFormat runs a rename of one target over another. The new file is labelled
// first, so that no reader, and no crash, finds the name without its format.
func (f *fileSystem) keepingFormat(by vfile.Caller, fromDir int, from *target, toDir int, to *target, rename func() error) error {
	if !from.is(unix.S_IFREG) || !to.is(unix.S_IFREG) {
		return rename()
	}
	format := formatAt(toDir, to.base)
	if format.RecFM == "" {
		return rename()
	}
	fd, err := unix.Openat(fromDir, from.base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var labelled bool
	err = f.alter(call{caller: by}, alteration{verb: attributing, of: from, fd: fd}, func() error {
		labelled = f.inheritFormat(by, fd, to.name, format)
		return nil
	})
	if err != nil {
		return err
	}
	err = rename()
	if err != nil && labelled {
		_ = record.Label(store.FDPath(fd), record.Format{}) // err is the one to report
	}
	return err
}

// formatAt returns the format of a file in an open directory, if it has one that can be read.
func formatAt(dir int, base string) record.Format {
	format, _ := record.FormatOfEntry(store.FDPath(dir) + "/" + base)
	return format
}

// formatIn is formatAt for a directory that the kernel names.
func (f *fileSystem) formatIn(dir uint64, base string) (format record.Format) {
	if at, err := f.place(dir, base); err == nil {
		_ = f.usingPlace(at, func(dir int) error { // the call that follows will meet any error
			format = formatAt(dir, base)
			return nil
		})
	}
	return format
}

// inheritFormat labels an open file, unless it has a format of its own, and
// reports whether it did.
func (f *fileSystem) inheritFormat(by vfile.Caller, fd int, name string, format record.Format) bool {
	path := store.FDPath(fd)
	var st unix.Stat_t
	if own, err := record.FormatOf(path); err != nil || own.RecFM != "" || unix.Fstat(fd, &st) != nil {
		return false
	}
	label := func() error { return record.Label(path, format) }
	var err error
	if by.May(st.Uid) { // an owner could make a read-only file writable, so need not
		err = label()
	} else {
		err = by.User().Do(label)
	}
	if err != nil {
		f.Log.Warn("a dataset was replaced by a file that cannot take its record format; label it again with 'dsfs alloc'",
			"dataset", name, "format", format.Flags(), "error", err)
	}
	return err == nil
}

// formatHeirs follows the other way to replace a file, which mv takes from another
// filesystem, as install and tar do: a thread removes it, and at once creates it
// with O_EXCL. The new file is labelled when it is closed, since by then it may
// have been given a format of its own.
type formatHeirs struct {
	mu sync.Mutex
	// byThread has the last labelled file that each thread removed, and byHandle
	// those that have been created again.
	byThread map[uint32]*bequest
	byHandle map[uint64]*bequest
}

type bequest struct {
	by      vfile.Caller
	dir     uint64
	base    string
	format  record.Format
	removed time.Time
	record  handover.Record
}

func (b *bequest) expired() bool { return time.Since(b.removed) > 10*time.Second }

// bequeath notes that a thread is removing a labelled file.
func (f *fileSystem) bequeath(in *fuse.InHeader, base string, format record.Format) {
	h := &f.heirs
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byThread == nil {
		h.byThread, h.byHandle = map[uint32]*bequest{}, map[uint64]*bequest{}
	}
	for tid, b := range h.byThread {
		if tid == in.Pid || b.expired() {
			f.dropBequest(tid)
		}
	}
	if in.Pid != 0 { // which stands for any thread in another pid namespace
		b := &bequest{by: callerOf(in), dir: in.NodeId, base: base, format: format, removed: time.Now()}
		h.byThread[in.Pid] = b
		f.saveBequest(b, 0)
	}
}

func (f *fileSystem) revokeBequest(tid uint32) {
	f.heirs.mu.Lock()
	defer f.heirs.mu.Unlock()
	f.dropBequest(tid)
}

// dropBequest is revokeBequest for a caller that has the mutex.
func (f *fileSystem) dropBequest(tid uint32) {
	if b := f.heirs.byThread[tid]; b != nil {
		f.Memory.Delete(&b.record)
		delete(f.heirs.byThread, tid)
	}
}

func (f *fileSystem) heirCreated(in *fuse.CreateIn, base string, fh uint64) {
	h := &f.heirs
	h.mu.Lock()
	defer h.mu.Unlock()
	b := h.byThread[in.Pid]
	if b == nil || in.Flags&unix.O_EXCL == 0 || b.dir != in.NodeId || b.base != base || b.expired() {
		f.dropBequest(in.Pid)
		return
	}
	delete(h.byThread, in.Pid)
	h.byHandle[fh] = b
	f.saveBequest(b, fh)
}

// labelHeir is for an open file that is about to be released.
func (f *fileSystem) labelHeir(fh uint64) {
	f.heirs.mu.Lock()
	b := f.heirs.byHandle[fh]
	delete(f.heirs.byHandle, fh)
	f.heirs.mu.Unlock()
	if b != nil {
		f.inheritFormat(b.by, f.handles.get(fh).fd, b.base, b.format)
		f.Memory.Delete(&b.record)
	}
}
