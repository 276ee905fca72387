// Package namelock keeps the calls that change what a path leads to apart from
// the calls that rely on that path, and from no others.
//
// These locks last for a few system calls, and are not enqueues. Since they are
// on single paths, a call that hangs on stuck storage holds up only the calls
// that would rename or remove its file, or a directory above it.
//
// A goroutine holds at most one Lock at a time.
package namelock

import (
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/brief"
)

// priority is how long a waiting change keeps new uses out. That stops busy
// readers from starving it. After that it is probably behind stuck storage, and
// must not spread the stall to the rest of the tree.
const priority = 100 * time.Millisecond

// An Access is what a call does with its paths.
type Access bool

const (
	// Use relies on the paths, and so on the directories above them.
	Use Access = false
	// Change renames, replaces or removes the paths, and all beneath them.
	Change Access = true
)

// A Table holds the locks of one tree. The zero value is ready.
type Table struct {
	// BeforeWait, if set, is called before a goroutine blocks.
	BeforeWait func()

	mu brief.Mutex
	// locks has those that are held, and the changes that wait with priority.
	locks []*Lock
}

// A Lock is held on some paths.
type Lock struct {
	table  *Table
	access Access
	paths  []string
	// These are guarded by the table's mu. gone is made for the first waiter.
	held bool
	gone chan struct{}
}

// Lock waits for the clean relative paths that paths returns. It calls that
// under the table's mutex, and again after each wait, because the change that it
// waited for may have renamed them.
func (t *Table) Lock(access Access, paths func() []string) *Lock {
	l := &Lock{table: t, access: access}
	blocker := l.try(paths, access == Change)
	if blocker == nil {
		return l
	}
	if t.BeforeWait != nil {
		t.BeforeWait()
	}
	impatience := time.NewTimer(priority)
	defer impatience.Stop()
	for first := access == Change; blocker != nil; blocker = l.try(paths, first) {
		select {
		case <-blocker:
		case <-impatience.C:
			first = false
		}
	}
	return l
}

// TryUse is Lock for a use, but returns nil if it would wait.
func (t *Table) TryUse(paths func() []string) *Lock {
	if l := (&Lock{table: t}); l.try(paths, false) == nil {
		return l
	}
	return nil
}

// try takes the lock, or returns a channel to wait on. With first, a lock that
// must wait keeps later uses out.
func (l *Lock) try(paths func() []string, first bool) (blocker <-chan struct{}) {
	t := l.table
	t.mu.Lock()
	defer t.mu.Unlock()
	l.paths = paths()
	for _, other := range t.locks {
		if (other.held || l.access == Use) && (l.disturbs(other) || other.disturbs(l)) {
			if other.gone == nil {
				other.gone = make(chan struct{})
			}
			blocker = other.gone
			break
		}
	}
	l.held = blocker == nil
	if !l.held && !first {
		l.remove()
	} else if l.access == Use || !slices.Contains(t.locks, l) {
		t.locks = append(t.locks, l)
	}
	return blocker
}

// disturbs reports whether l changes a path of other, or a directory above one.
func (l *Lock) disturbs(other *Lock) bool {
	if l.access == Use {
		return false
	}
	for _, changed := range l.paths {
		for _, path := range other.paths {
			if rest, ok := strings.CutPrefix(path, changed); ok && (rest == "" || rest[0] == '/') {
				return true
			}
		}
	}
	return false
}

// Unlock releases the paths.
func (l *Lock) Unlock() {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.remove()
}

// remove wakes those who wait for l. The caller has the table's mu.
func (l *Lock) remove() {
	t := l.table
	if i := slices.Index(t.locks, l); i >= 0 {
		t.locks = slices.Delete(t.locks, i, i+1)
	}
	if l.gone != nil {
		close(l.gone)
		l.gone = nil
	}
}
