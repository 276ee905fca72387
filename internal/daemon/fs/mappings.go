package fs

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
)

const (
	// mappingPoll is the longest that a mapping's hold outlasts it while someone waits.
	mappingPoll = 50 * time.Millisecond
	// idleMappingPoll is the same while no one does. Each shared library has such a hold.
	idleMappingPoll = 10 * time.Second
)

// mappings has the handles that are closed but whose files may still be mapped.
// Under passthrough the kernel reports the close and not the unmap.
type mappings struct {
	mu      sync.Mutex
	all     map[*mapping]struct{}
	polling bool
}

// A mapping keeps the hold of a closed handle.
type mapping struct {
	h *handle
	// check finishes the handle if its mapping has gone, and reports whether it has.
	check func() bool
	since time.Time
	// checked is guarded by the mu of mappings. busy is set during a poll's check.
	checked time.Time
	busy    atomic.Bool
}

// awaitUnmap takes over a closed handle, if a mapping may need its hold.
func (f *fileSystem) awaitUnmap(h *handle) bool {
	if !f.closeForLease(h) {
		return false
	}
	// A lease may still show the closer, and a rewrite's read must be kept before its next call.
	if f.rewrites.keeps(h) && !f.openerMaps(h) || !f.mayBeMapped(h) {
		return false
	}
	m := &mapping{h: h, since: time.Now()}
	var once sync.Once
	m.check = func() bool {
		if f.mayBeMapped(h) {
			return false
		}
		once.Do(func() {
			f.finish(h)
			f.mappings.remove(m)
		})
		return true
	}
	if !writes(h.flags) {
		h.hold.get().Runs()
	}
	f.mappings.add(m)
	go func() {
		// Mostly the closer has simply not yet let go of the backing file.
		for pause := 50 * time.Microsecond; pause < mappingPoll && !m.check(); pause *= 2 {
			time.Sleep(pause)
		}
	}()
	return true
}

// closeForLease reports whether a closed handle could have left a mapping behind. If so
// it closes the handle's own descriptor, which would pass for one.
func (f *fileSystem) closeForLease(h *handle) bool {
	o := &h.node.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	// Of several writers, one inside another, the last to close answers for all.
	lastWriter := o.mappable && o.writers == 1 && h.holdsAtOpen
	if writes(h.flags) && !lastWriter || o.backing == 0 || h.hold.get().Exempted() {
		return false
	}
	if h.fd != o.guard.fd {
		_ = unix.Close(h.fd)
		h.fd = -1
		f.descriptors.add(h.uid, -1)
	}
	return true
}

// mayBeMapped reports whether a closed handle's hold is still needed. A lease shows that
// exactly for a writer, and for a reader that is alone. Among other opens a reader goes by
// its own process's mappings, and the last reader answers for any that were inherited.
func (f *fileSystem) mayBeMapped(h *handle) bool {
	if mapped, known := h.node.askLease(h); known {
		return mapped
	}
	if f.openerMaps(h) {
		return true
	}
	o := &h.node.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	// If all the others have left meanwhile, it is the last after all.
	h.leaving = h.leaving || slices.ContainsFunc(o.handles, func(other *handle) bool { return other != h && !other.leaving })
	return !h.leaving
}

func (f *fileSystem) openerMaps(h *handle) bool {
	hold := h.hold.get()
	return hold != nil && proc.Mapped(hold.Opener().PID, f.device)[f.nodes.inode(h.node.file)]
}

// askLease does not know if the answer could be due to another handle.
func (o *opens) askLease(h *handle) (mapped, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case h.closed || h.leaving:
		return false, true
	case writes(h.flags):
		return openForWriting(o.guard.fd), true
	case len(o.handles) == 1:
		return refusesLease(o.guard.fd, unix.F_WRLCK), true
	}
	return false, false
}

// openForWriting reports whether anyone has the file that fd reads open for writing.
func openForWriting(fd int) bool { return refusesLease(fd, unix.F_RDLCK) }

// refusesLease tries a lease. Linux refuses one to read while the file is open or mapped
// for writing, and one to write while anyone else has it open or mapped at all.
func refusesLease(fd, kind int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, kind)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err == unix.EAGAIN
}

func (t *mappings) add(m *mapping) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[*mapping]struct{}{}
	}
	t.all[m], m.checked = struct{}{}, m.since
	if !t.polling {
		t.polling = true
		time.AfterFunc(mappingPoll, t.poll)
	}
}

func (t *mappings) remove(m *mapping) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.all, m)
}

// poll checks the mappings that someone waits for, and the others ever less often.
// Each check has its own goroutine, since a read of /proc can be stuck.
func (t *mappings) poll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	for m := range t.all {
		hold := m.h.hold.get()
		due := now.Sub(m.checked) > min(m.checked.Sub(m.since), idleMappingPoll) || hold != nil && hold.Awaited()
		if due && m.busy.CompareAndSwap(false, true) {
			m.checked = now
			go func() {
				defer m.busy.Store(false)
				m.check()
			}()
		}
	}
	t.polling = len(t.all) > 0
	if t.polling {
		time.AfterFunc(mappingPoll, t.poll)
	}
}

func (t *mappings) empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.all) == 0
}

// sweep checks now the mappings of the nodes that matter.
func (t *mappings) sweep(matters func(*node) bool) {
	t.mu.Lock()
	all := slices.Collect(maps.Keys(t.all))
	t.mu.Unlock()
	for _, m := range all {
		if matters(m.h.node) {
			m.check()
		}
	}
}
