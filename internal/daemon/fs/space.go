package fs

import "dsfs/internal/daemon/store"

// A root daemon may use a filesystem's reserved blocks, and exceed its quotas. Its users
// must not, so what they write is written within their own limits, by store.Spend.

// openBacking lets the kernel pass a node's reads and writes through. Every write then
// has the limits that the daemon has now, whoever makes it. The caller has the node's mu.
func (f *fileSystem) openBacking(h *handle) {
	o := &h.node.opens
	o.backingUID = 0
	if writes(h.flags) {
		o.backingUID = h.uid
	}
	_ = store.SpendKeepingMode(o.backingUID, func() (err error) { // or else it is served the slower way
		o.backing, err = f.kernel.OpenBacking(o.guard.fd)
		return err
	})
}

// mustWriteThroughDaemon reports whether a handle may not write by the passthrough that an
// earlier open has set up. The caller has the node's mu.
func (h *handle) mustWriteThroughDaemon() bool {
	return h.appendOnly || h.node.backing != 0 && writes(h.flags) && h.uid != h.node.backingUID
}
