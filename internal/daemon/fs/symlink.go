package fs

import (
	"slices"

	"golang.org/x/sys/unix"
)

// keepTarget reads a symbolic link that may be about to go. A walk that has looked
// it up has yet to read it, and the kernel would retry that walk only once.
func (t *nodeTable) keepTarget(dir int, link *target) {
	buffer := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(dir, link.base, buffer)
	if n := t.find(&link.st); n != nil && err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		n.expand().target = slices.Clone(buffer[:length])
		t.save(n)
	}
}

// formerTarget returns what keepTarget read for a node, or nil.
func (t *nodeTable) formerTarget(id uint64) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil && n.more != nil {
		return n.more.target
	}
	return nil
}
