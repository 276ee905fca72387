package fs

import (
	"cmp"
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/vfile"
)

// This file tells package verdict what the kernel reports about a whole write.

// BeginVerdict starts the verdict on a write through a view.
func (s *Server) BeginVerdict(opener int) *verdict.Write { return s.files.closers.Begin(opener, false) }

// writtenBy notes that a thread writes data. w may be nil.
func (w *wholeWrite) writtenBy(tid uint32) {
	if w != nil {
		w.verdict.Wrote(int(tid))
	}
}

// shownAs returns a node as /proc shows it.
func (f *fileSystem) shownAs(n *node) proc.Inode {
	return proc.Inode{Device: f.device, Number: f.nodes.inode(n.file)}
}

// closedBy notes a thread's close(2), and returns the error with which data was lost.
// If the writer has synced the file, the write is final before the close returns.
func (f *fileSystem) closedBy(h *handle, tid int, flushed error) error {
	w := h.write
	w.verdict.Erred(flushed)
	final := w.verdict.Closed(verdict.Close{
		TID: tid, File: f.shownAs(h.node),
		Mappable: h.flags&unix.O_ACCMODE == unix.O_RDWR, Synchronous: h.flags&unix.O_DSYNC != 0,
	})
	if final {
		f.kernel.Yield()
		w.commitEarly()
	}
	return cmp.Or(w.verdict.Lost(), flushed)
}

func (w *wholeWrite) commitEarly() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.over && w.commit() == nil { // the verdict has any error
		w.verdict.Committed()
	}
}

// awaitVerdict follows the last close. It gives the writer a moment in which to fail,
// if there is anything to undo.
func (w *wholeWrite) awaitVerdict() {
	w.mu.Lock()
	changed := w.journal != nil
	w.mu.Unlock()
	if changed {
		w.verdict.Await()
	} else {
		w.verdict.Dismiss()
	}
}

// aboutToOpen is movedOn for an open of a dataset or a control file.
func (f *fileSystem) aboutToOpen(in *fuse.OpenIn) {
	if !f.closers.Watching() {
		return
	}
	// Python reads its program's source to print the exception that it is failing with.
	if n, err := f.nodes.get(in.NodeId); err == nil && !writes(int(in.Flags)) {
		if extension := path.Ext(f.nodes.placeOf(n, 0).base); extension == ".py" || extension == ".pyc" {
			return
		}
	}
	f.movedOn(callerOf(&in.InHeader))
}

// movedOn lets the writes stand that a caller has closed, since it has gone on to other work.
func (f *fileSystem) movedOn(caller vfile.Caller) {
	if f.closers.Watching() {
		f.closers.MovedOn(f.Locks.Describe(caller).Process())
	}
}

// awaitsLister reports whether the verdict on a write depends on what a thread that is
// listing its directory does next. That thread must not wait for the verdict. Listing is
// no sign of success, since Python lists directories to import what prints an exception.
func (f *fileSystem) awaitsLister(w *wholeWrite, tid int) bool {
	if !f.closers.Watching() {
		return false
	}
	lister := f.Locks.Describe(vfile.Caller{TID: tid}).Process()
	if w.verdict.Awaits(lister.PID) {
		return true
	}
	f.closers.MovedOn(lister)
	return false
}
