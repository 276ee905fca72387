package fs

import (
	"cmp"
	"sync"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/retry"
)

// rewrites closes a gap in what sed -i, gzip and their like do: read a file,
// write a new one beside it, close both, and only then replace or remove the
// first. A writer that got in after the close would have its update thrown away.
//
// So if a thread has made a file with O_EXCL in the directory of one that it was
// reading, the read's hold is kept until the thread's next call is granted, or until
// the thread is seen to have no such call coming.
type rewrites struct {
	kept   retry.Table[*keptRead]
	memory *handover.Memory

	mu      sync.Mutex
	readers map[reader]readsInProgress
}

// A reader is a thread that has files of one directory open for reading.
type reader struct {
	tid int
	dir *node
}

type readsInProgress struct {
	count int
	// created is the handle of the last file that the reader made there with O_EXCL.
	created uint64
	// record is set along with created.
	record *handover.Record
}

type keptRead struct{ hold holdOwner }

func (k *keptRead) Drop() { k.hold.release() }

// continueIn gives a thread's kept read to its next request, which is nil if it was refused.
func (r *rewrites) continueIn(next *locks.Hold, tid int) {
	kept := r.kept.Take(tid)
	switch {
	case kept == nil:
	case next == nil:
		kept.Drop()
	default:
		next.Completes(kept.hold.get())
	}
}

// opened notes an open. created says that O_EXCL made the file.
func (r *rewrites) opened(h *handle, created bool) {
	if writes(h.flags) && !created {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	reads := r.readers[h.opener]
	if created {
		reads.created = h.fh
	}
	if !writes(h.flags) && h.holdsAtOpen {
		reads.count++
	}
	if reads.count > 0 && created && h.opener.dir != nil {
		reads.record = cmp.Or(reads.record, new(handover.Record))
		r.memory.Save(reads.record, rewriteRecord{h.opener.tid, h.opener.dir.id, h.fh})
	}
	if reads.count > 0 {
		r.readers[h.opener] = reads
	}
}

// keeps reports whether a handle that is being closed is the read of a rewrite.
func (r *rewrites) keeps(h *handle) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !writes(h.flags) && r.readers[h.opener].created > h.fh
}

// closed takes over the hold of a closed handle, if it is the read of a rewrite.
func (r *rewrites) closed(h *handle) {
	if h.mapping != nil {
		return
	}
	isKept := r.keeps(h) && h.holdsAtOpen && h.hold.get().KeepForRewrite()
	r.forget(h)
	if isKept {
		kept := new(keptRead)
		h.hold.transferTo(&kept.hold)
		r.kept.Add(h.opener.tid, kept, false)
	}
}

// forget undoes opened.
func (r *rewrites) forget(h *handle) {
	if writes(h.flags) || !h.holdsAtOpen {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	reads := r.readers[h.opener]
	reads.count--
	if reads.count > 0 {
		r.readers[h.opener] = reads
	} else {
		delete(r.readers, h.opener)
		r.memory.Delete(reads.record)
	}
}
