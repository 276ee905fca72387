package fs

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// mappingPoll is the longest that a hold outlasts the mapping that kept it.
const mappingPoll = 50 * time.Millisecond

// mappings has the handles that are closed but whose files may still be mapped
// for writing. Under passthrough the kernel reports the close and not the unmap.
type mappings struct {
	mu sync.Mutex
	// checks each finish their handle if its mapping has gone.
	checks map[*handle]func() bool
}

// awaitUnmap takes over a closed handle, if a mapping may need its hold.
func (f *fileSystem) awaitUnmap(h *handle) bool {
	o := &h.node.opens
	o.mu.Lock()
	// Of several writers, one inside another, the last to close answers for all.
	last := o.mappable && o.writers == 1 && h.holdsAtOpen && writes(h.flags)
	if last {
		_ = unix.Close(h.fd)
		h.fd = -1
		f.descriptors.add(h.uid, -1)
	}
	o.mu.Unlock()
	if !last || !o.writable() {
		return false
	}
	var once sync.Once
	check := func() bool {
		if o.writable() {
			return false
		}
		once.Do(func() {
			f.finish(h)
			f.mappings.set(h, nil)
		})
		return true
	}
	f.mappings.set(h, check)
	go func() {
		// Mostly the closer has simply not yet let go of the backing file.
		for pause := 50 * time.Microsecond; !check(); pause = min(2*pause, mappingPoll) {
			time.Sleep(pause)
		}
	}()
	return true
}

func (o *opens) writable() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.handles) > 0 && openForWriting(o.guard.fd)
}

// openForWriting reports whether anyone has the file that fd reads open for
// writing, which is when Linux refuses a read lease.
func openForWriting(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err == unix.EAGAIN
}

func (m *mappings) set(h *handle, check func() bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.checks == nil {
		m.checks = map[*handle]func() bool{}
	}
	m.checks[h] = check
	if check == nil {
		delete(m.checks, h)
	}
}

func (m *mappings) empty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.checks) == 0
}

func (m *mappings) sweep() {
	m.mu.Lock()
	checks := slices.Collect(maps.Values(m.checks))
	m.mu.Unlock()
	for _, check := range checks {
		check()
	}
}
