package fs

import (
	"slices"
	"time"

	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/fusedev"
)

// The kernel reports a close only after close(2) has returned. So before a
// request is refused or the table is shown, the earlier closes are finished.
// These limits keep one on stuck storage from stalling those callers.
const (
	// closePatience is how long a close is waited for, from its start.
	closePatience = 2 * time.Second
	// tablePatience is the same when the caller only wants to see the table.
	tablePatience = 250 * time.Millisecond
)

// Settle returns once every call that has returned has released its enqueues,
// unless that is slow.
func (s *Server) Settle() {
	s.files.settle(tablePatience, func(*fusedev.Header) bool { return true })
}

// SettleFiles is Settle for the control files, and for the files with these
// inode numbers. It has more patience, and no other file can delay it.
func (s *Server) SettleFiles(inodes []uint64) { s.files.settleFiles(inodes) }

func (f *fileSystem) settleFiles(inodes []uint64) {
	f.settle(closePatience, func(h *fusedev.Header) bool {
		n, err := f.nodes.get(h.Node)
		return err != nil || slices.Contains(inodes, f.nodes.inode(n.file)) // it fails for a control file
	})
}

// settleOthers finishes the closes of a file, unless it has only the caller's own opens.
func (f *fileSystem) settleOthers(n *node, own int) {
	n.mu.Lock()
	others := len(n.handles) > own
	n.mu.Unlock()
	if others {
		f.settle(closePatience, func(h *fusedev.Header) bool { return h.Node == n.id })
	}
}

func (f *fileSystem) settle(patience time.Duration, matters func(*fusedev.Header) bool) {
	f.kernel.Settle(func(h *fusedev.Header) time.Duration {
		if matters(h) {
			return patience
		}
		return 0
	})
	if f.retries.Empty() && f.rewrites.kept.Empty() && f.mappings.empty() {
		return
	}
	stuck.Run(tablePatience, func() {
		f.retries.Sweep()
		f.rewrites.kept.Sweep()
		f.sweepMappings(func(n *node) bool { return matters(&fusedev.Header{Node: n.id}) })
	})
}
