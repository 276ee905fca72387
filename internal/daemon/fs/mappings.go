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
//
// A lease on the backing file tells cheaply whether a writer, or a reader that is alone,
// has left a mapping. A reader among other opens goes by its process's /proc/PID/maps.
// That is slow to read, so unless someone waits it is left for the next poll, which
// reads it once for all the closes of that process.
type mappings struct {
	mu      sync.Mutex
	all     map[*mapping]struct{}
	polling bool
}

// A mapping keeps the hold of a closed handle.
type mapping struct {
	h      *handle
	opener proc.ID
	since  time.Time
	ending sync.Once
	// heir is the last process that was found to map the file in the opener's place.
	heir atomic.Int64
	// checked is guarded by the mu of mappings. busy is set during a poll's check.
	checked time.Time
	busy    atomic.Bool
}

// awaitUnmap takes over a closed handle, if a mapping may need its hold.
func (f *fileSystem) awaitUnmap(h *handle) bool {
	hold := h.hold.get()
	if hold.Exempted() || !f.closeForLease(h) {
		return false
	}
	m := &mapping{h: h, opener: hold.Opener(), since: time.Now()}
	// A rewrite's read must be kept before its next call, and a lease may still show the closer.
	if f.rewrites.keeps(h) && !f.mappedBy(m.opener)()[f.nodes.inode(h.node.file)] {
		return false
	}
	mapped, known := h.node.askLease(h)
	if known && !mapped {
		return false
	}
	if !writes(h.flags) {
		hold.Runs()
	}
	f.rewrites.forget(h)
	h.node.mu.Lock()
	h.mapping, h.released = m, true
	f.saveLocked(h)
	h.node.mu.Unlock()
	f.addMapping(m)
	if known || hold.Awaited() {
		go func() {
			// Mostly the closer has simply not yet let go of the backing file.
			for pause := 50 * time.Microsecond; pause < mappingPoll && !f.endIfUnmapped(m, f.mappedBy(m.opener)); pause *= 2 {
				time.Sleep(pause)
			}
		}()
	}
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
	if writes(h.flags) && !lastWriter || o.backing == 0 {
		return false
	}
	if h.fd != o.guard.fd && h.fd >= 0 {
		own := h.fd
		h.fd, h.released = -1, true
		f.saveLocked(h)
		_ = unix.Close(own)
		f.descriptors.add(h.uid, -1)
	}
	return true
}

// mappedBy returns a function that reads, once, the inodes that a process has mapped.
func (f *fileSystem) mappedBy(id proc.ID) func() map[uint64]bool {
	return sync.OnceValue(func() map[uint64]bool { return proc.Mapped(id.PID, f.device) })
}

// endIfUnmapped finishes a handle whose mapping has gone, and reports whether it has.
func (f *fileSystem) endIfUnmapped(m *mapping, byOpener func() map[uint64]bool) bool {
	n := m.h.node
	mapped, known := n.askLease(m.h)
	switch inode := f.nodes.inode(n.file); {
	case !known:
		mapped = byOpener()[inode] && !n.hasOlderTwin(m) || !n.leave(m.h)
	case mapped && !writes(m.h.flags) && time.Since(m.since) > mappingPoll:
		// The lease also shows those who have the backing file open by another way.
		mapped = m.opener.PID == 0 || byOpener()[inode] || f.hasHeir(m, inode)
	}
	if mapped {
		return false
	}
	m.ending.Do(func() {
		f.finish(m.h)
		f.mappings.mu.Lock()
		defer f.mappings.mu.Unlock()
		delete(f.mappings.all, m)
	})
	return true
}

// hasHeir reports whether another process than the opener may have the file mapped.
func (f *fileSystem) hasHeir(m *mapping, inode uint64) bool {
	if proc.Mapped(int(m.heir.Load()), f.device)[inode] {
		return true
	}
	pid, possible := proc.FindMapper(f.device, inode, m.opener)
	m.heir.Store(int64(pid))
	return possible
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

// hasOlderTwin reports whether an earlier close by the same process answers for its
// mappings. Otherwise one that reopens a file which it has mapped would pile up holds.
func (o *opens) hasOlderTwin(m *mapping) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.ContainsFunc(o.handles, func(h *handle) bool {
		return h.mapping != nil && h.mapping.opener == m.opener && h.fh < m.h.fh && !h.leaving && !writes(h.flags)
	})
}

// leave reports whether another handle stays. The last must ask the lease, since a
// child may have inherited a mapping that its parent no longer has.
func (o *opens) leave(h *handle) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	h.leaving = h.leaving || slices.ContainsFunc(o.handles, func(other *handle) bool { return other != h && !other.leaving })
	return h.leaving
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

func (f *fileSystem) addMapping(m *mapping) {
	t := &f.mappings
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.all == nil {
		t.all = map[*mapping]struct{}{}
	}
	t.all[m], m.checked = struct{}{}, m.since
	if !t.polling {
		t.polling = true
		time.AfterFunc(mappingPoll, f.pollMappings)
	}
}

// pollMappings checks the mappings that someone waits for, and the others ever less
// often. Each process has its own goroutine, since a read of /proc can be stuck.
func (f *fileSystem) pollMappings() {
	t := &f.mappings
	t.mu.Lock()
	defer t.mu.Unlock()
	now, byOpener := time.Now(), map[proc.ID][]*mapping{}
	for m := range t.all {
		hold := m.h.hold.get()
		due := now.Sub(m.checked) > min(m.checked.Sub(m.since), idleMappingPoll) || hold != nil && hold.Awaited()
		if due && m.busy.CompareAndSwap(false, true) {
			m.checked, byOpener[m.opener] = now, append(byOpener[m.opener], m)
		}
	}
	for _, some := range byOpener {
		go func() {
			f.checkMappings(some)
			for _, m := range some {
				m.busy.Store(false)
			}
		}()
	}
	t.polling = len(t.all) > 0
	if t.polling {
		time.AfterFunc(mappingPoll, f.pollMappings)
	}
}

func (f *fileSystem) checkMappings(some []*mapping) {
	readers := map[proc.ID]func() map[uint64]bool{}
	for _, m := range some {
		if readers[m.opener] == nil {
			readers[m.opener] = f.mappedBy(m.opener)
		}
		f.endIfUnmapped(m, readers[m.opener])
	}
}

// sweepMappings checks now the mappings of the nodes that matter.
func (f *fileSystem) sweepMappings(matters func(*node) bool) {
	f.mappings.mu.Lock()
	all := slices.Collect(maps.Keys(f.mappings.all))
	f.mappings.mu.Unlock()
	f.checkMappings(slices.DeleteFunc(all, func(m *mapping) bool { return !matters(m.h.node) }))
}

func (t *mappings) empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.all) == 0
}
