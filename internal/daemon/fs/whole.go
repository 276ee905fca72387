package fs

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/whole"
)

const (
	// atEnd is the offset of an append.
	atEnd = math.MaxInt64
	// writebackStep is how much a whole write stores before the disk is asked to
	// start on it, so that little is left to flush at the end.
	writebackStep = 8 << 20
	// writeDescriptors is how many a whole write keeps besides its opens: the
	// transaction's directory and log, the file and the old file.
	writeDescriptors = 4
)

// A wholeWrite is the write to a file under a whole or upload rule, from its
// first open to its last close.
//
// Its data never uses passthrough. The daemon must see a full disk, and a writer
// that outlived the daemon must not be able to write after the undo.
type wholeWrite struct {
	node *node
	// at is where the file was opened.
	at     place
	opener locks.Party
	by     whole.Writer
	// verdict says whether the write stands.
	verdict *verdict.Write
	// fence fails once this host may have lost its hold.
	fence func() error
	// hidden is set while the file is new, and so not listed.
	hidden atomic.Bool
	// intruded is set once a writer that is outside its hold has opened the file.
	intruded atomic.Bool
	// writers counts the opens that take part. It is guarded by the node's mu.
	writers int
	// closing is set once the last of those has closed, and ended is closed once
	// the write is committed or undone.
	closing atomic.Bool
	ended   chan struct{}
	// removal is the one that it began with, or nil.
	removal *removal

	// These are for a successor. saving guards record and ref, and is a leaf but for the verdict's.
	id     verdict.ID
	saving sync.Mutex
	record handover.Record
	ref    txn.Ref

	// mu is held during each change to the file.
	mu sync.Mutex
	// journal is nil until the first change.
	journal   *whole.Write
	unflushed int
	// over is set once no change may be made.
	over bool
	// committing is set if the last daemon had begun to commit the journal.
	committing bool
}

// currentWrite returns the write that a file is under, or that retired its node, or
// nil. A write whose hold is lost is no longer the file's: another host undoes it.
func (n *node) currentWrite() *wholeWrite {
	w := n.write.Load()
	if w != nil && w.fence() != nil && n.replacement.Load() == nil {
		n.write.CompareAndSwap(w, nil)
		return n.write.Load()
	}
	return w
}

// wholeWrites has the whole writes in progress.
type wholeWrites struct {
	// count spares a mount that has none the mutex.
	count    atomic.Int32
	stopping atomic.Bool
	// undone counts the undos. Each is counted before its write is removed.
	undone atomic.Uint64
	// These are used only during a takeover. caughtUp may be nil.
	inherited map[verdict.ID]*wholeWrite
	caughtUp  func()
	swapped   []*node

	mu      sync.Mutex
	byPlace map[place][]*wholeWrite
}

func (t *wholeWrites) add(w *wholeWrite) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byPlace == nil {
		t.byPlace = map[place][]*wholeWrite{}
	}
	t.byPlace[w.at] = append(t.byPlace[w.at], w)
	t.count.Add(1)
}

func (t *wholeWrites) remove(w *wholeWrite) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byPlace[w.at] = slices.DeleteFunc(t.byPlace[w.at], func(other *wholeWrite) bool { return other == w })
	if len(t.byPlace[w.at]) == 0 {
		delete(t.byPlace, w.at)
	}
	t.count.Add(-1)
}

// latestAt returns the last write to begin at a place, unless its hold is lost, or nil.
func (t *wholeWrites) latestAt(at place) *wholeWrite {
	if t.count.Load() == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if writes := t.byPlace[at]; len(writes) > 0 && writes[len(writes)-1].fence() == nil {
		return writes[len(writes)-1]
	}
	return nil
}

func (t *wholeWrites) all() []*wholeWrite {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(t.byPlace))...)
}

// isWhole reports whether the file at a place is written all or nothing.
func (f *fileSystem) isWhole(at place) bool {
	set := f.Locks.Rules()
	return (set.Has(rules.Whole) || set.Has(rules.Upload)) && f.Writes != nil && at.dir != nil && set.Match(rules.Whole, f.nodes.name(at))
}

// newWholeWrite returns the write that an open would begin, or nil if it needs
// none. claims are the open's, so a file that is exempt has none.
func (f *fileSystem) newWholeWrite(op *operation, flags int, claims []enq.Claim) *wholeWrite {
	if !writes(flags) || len(claims) == 0 || !f.isWhole(op.at) || f.isInJob(op) {
		return nil
	}
	party := f.partyOf(op)
	w := &wholeWrite{at: op.at, opener: party, fence: op.hold.get().Check, ended: make(chan struct{})}
	w.by = whole.Writer{UID: party.UID, PID: party.Process().PID, Command: party.Actor().Program}
	w.verdict = f.closers.Begin(party.Process().PID, f.Locks.Rules().Match(rules.Upload, f.nodes.name(op.at)))
	return w
}

// joinWrite makes a handle take part in the write that its file is under, or else
// begin the one that it brings. The caller has the node's mu.
func (f *fileSystem) joinWrite(h *handle) {
	if current := h.node.write.Load(); current != nil && writes(h.flags) {
		h.write = current
	} else if h.write != nil {
		h.write.node, h.write.id = h.node, h.write.verdict.Keep()
		f.saveWrite(h.write, h.write.journal)
		h.node.write.Store(h.write)
		f.writes.add(h.write)
		f.descriptors.add(h.write.by.UID, writeDescriptors)
		f.kernel.ExpireAttributes(h.node.id)
	}
	if h.write != nil {
		h.write.writers++
	}
}

// createWhole calls create, which makes the file that a write is to begin with.
func (f *fileSystem) createWhole(c call, w *wholeWrite, create func() (int, error)) (fd int, err error) {
	if w == nil {
		return create()
	}
	w.journal, err = f.beginByCreating(c, w, func() (_ int, err error) {
		fd, err = create()
		return fd, err
	})
	if err != nil && fd > 0 {
		_ = unix.Close(fd)
	}
	return fd, err
}

// changing runs change, which alters a handle's file from an offset on.
func (f *fileSystem) changing(h *handle, offset int64, change func() error) error {
	f.Journal.Beat()
	w := h.write
	if w == nil && h.job != nil {
		return f.changingInJob(h, offset, change)
	}
	if w == nil {
		if err := f.keepBefore(h, offset); err != nil {
			return err
		}
		return change()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.journal == nil || !w.journal.Protects(offset) {
		w.mu.Unlock()
		lock := f.lockNode(namelock.Use, w.node)
		w.mu.Lock()
		err := f.protect(w, h, offset)
		lock.Unlock()
		if err != nil {
			return err
		}
	}
	if err := w.refusal(); err != nil {
		return err
	}
	defer w.verdict.Changed()
	return change()
}

// refusal returns why no more may be written, or nil. The caller has w.mu.
func (w *wholeWrite) refusal() error {
	if w.over {
		return unix.EIO
	}
	return w.verdict.Lost()
}

// protect makes the changes from an offset on undoable. The caller has w.mu, and
// the node's names locked.
func (f *fileSystem) protect(w *wholeWrite, h *handle, offset int64) (err error) {
	if w.committing {
		_ = w.commit() // the verdict has the error
	}
	if err := w.refusal(); err != nil {
		return err
	}
	if w.journal == nil {
		at := f.nodes.presentPlace(w.node, w.at)
		if at.dir == nil {
			return nil // its writer has removed it, so no one can read it
		}
		w.journal, err = f.Writes.Begin(f.nodes.name(at), h.fd, w.by, w.fence)
		f.saveWrite(w, w.journal)
		w.spareIntruder()
	}
	if err == nil {
		err = w.journal.Protect(offset)
	}
	w.verdict.Erred(err)
	return err
}

// stored notes the result of a write of data. The caller has w.mu.
func (w *wholeWrite) stored(fd, length int, err error) {
	if w == nil {
		return
	}
	w.verdict.Erred(err)
	w.unflushed += length
	if w.unflushed >= writebackStep {
		w.unflushed = 0
		_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // the commit will meet any error
	}
}

// emptyByReplacing empties a handle's file by moving the old one aside, if it can,
// so that the old content need not be copied. It can if nothing has been written
// yet, and no other open could go on using the old file.
func (f *fileSystem) emptyByReplacing(h *handle) error {
	w := h.write
	defer f.lockNode(namelock.Change, h.node).Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.journal != nil {
		return nil
	}
	_, err := f.swapFile(h, func() (int, error) {
		if err := f.protect(w, h, atEnd); err != nil || w.journal == nil {
			return -1, err
		}
		return w.journal.Replace(backingFlags(h.flags))
	})
	if err != nil { // the old file may have been moved aside already
		w.verdict.Erred(err)
		w.verdict.Erred(unix.EIO)
	}
	return err
}
