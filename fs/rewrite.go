package fs

import (
	"sync"

	"dsfs/internal/locks"
	"dsfs/internal/vfile"
)

// rewrites closes a gap in what sed -i, gzip and their like do: read a file,
// write a new one beside it, close both, and only then replace or remove the
// first. A writer that got in after the close would have its update thrown away.
//
// So if a thread has made a file with O_EXCL in the directory of one that it was
// reading, the read's hold is kept until the thread's next call has its place in
// the queue, or until the thread is seen to have no such call coming.
type rewrites struct {
	kept parking

	mu sync.Mutex
	// drafts has the latest such file of some recent threads.
	drafts [64]draft
}

type draft struct {
	tid int
	dir *node
	fh  uint64
}

func (r *rewrites) drafted(d draft) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drafts[d.tid%len(r.drafts)] = d
}

// keep takes over the hold of a closed handle, if it is such a read.
func (r *rewrites) keep(h *handle) bool {
	r.mu.Lock()
	d := r.drafts[h.tid%len(r.drafts)]
	r.mu.Unlock()
	if h.hold == nil || writes(h.flags) || d.tid != h.tid || d.dir != h.dir || d.fh <= h.fh || !h.hold.KeepForRewrite() {
		return false
	}
	r.kept.park(&operation{call: call{caller: vfile.Caller{TID: h.tid}}}, h.hold)
	return true
}

// take returns the hold that was kept for a thread, or nil.
func (r *rewrites) take(tid int) *locks.Hold {
	if p := r.kept.claim(tid); p != nil {
		return p.hold
	}
	return nil
}
