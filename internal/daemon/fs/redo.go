package fs

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// A successor handles again each request that was not answered. Most can simply be
// repeated. One that cannot, such as a rename or an append, first leaves a note of what it
// has found. The successor compares that with what is there now, and so knows whether the
// change was made. No other call can come between, since the kernel has the directory or
// the file locked until it has the answer.

// A note is what a request has left for a successor.
type note struct {
	Unique uint64
	// At is the place by which an open reached its file, and Began when it was first made.
	At    placeRecord `cbor:",omitzero"`
	Began int64       `cbor:",omitempty"`
	// Acting is set once the request is about to make its change.
	Acting bool `cbor:",omitempty"`
	// From and To are what its names then led to.
	From, To targetRecord `cbor:",omitzero"`
	// Opens is what the open files held before an exchange, which cannot be followed twice.
	Opens locks.OpenClaims `cbor:",omitempty"`
	// Size is that of the file that it is to append to.
	Size int64 `cbor:",omitempty"`
	// Done is set once all is done but the answer, and Result is what a read returns.
	Done   bool   `cbor:",omitempty"`
	Result []byte `cbor:",omitempty"`
}

func (note) RecordKind() handover.Kind { return "note" }

type targetRecord struct {
	_     struct{} `cbor:",toarray"`
	File  fileRecord
	Mode  uint32
	Links uint64
	// Node is 0 if the kernel did not know the file.
	Node uint64
}

func (f *fileSystem) targetRecordOf(t *target) (r targetRecord) {
	if !t.exists {
		return r
	}
	if n := f.nodes.find(&t.st); n != nil {
		r.Node = n.id
	}
	r.File, r.Mode, r.Links = idOf(&t.st).record(), t.st.Mode, links(&t.st)
	return r
}

// has reports whether a target leads to the file of a record.
func (t *target) has(r targetRecord) bool { return t.exists && idOf(&t.st) == r.File.id() }

// redone has the notes of the requests that the last daemon left unanswered, until each
// has been answered. A request that had left none has a blank one.
type redone struct {
	count atomic.Int32

	mu    sync.Mutex
	notes map[uint64]*note
}

func (r *redone) get(unique uint64) *note {
	if r.count.Load() == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.notes[unique]
}

func (r *redone) end(unique uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.notes, unique)
	r.count.Store(int32(len(r.notes)))
}

// leave gives a call its note, and makes other changes in the same step.
func (c call) leave(n note, changes ...handover.Change) {
	if c.f.Memory != nil {
		n.Unique = c.unique
		c.f.Memory.Commit(append(slices.Clip(changes), handover.Put(c.f.kernel.Note(c.unique), &n))...)
	}
}

// wasActing reports whether the last daemon may have made a call's change.
func (c call) wasActing() bool { return c.earlier != nil && c.earlier.Acting }

func (c call) Slot() *handover.Slot { return c.slot }
func (c call) Redone() bool         { return c.earlier != nil }

func (c call) Commit(result []byte, changes ...handover.Change) {
	c.leave(note{Done: true, Result: result}, changes...)
}

// isDone reports whether the last daemon had called Commit.
func (c call) isDone() bool { return c.earlier != nil && c.earlier.Done }

// redoMake reports whether the last daemon has made a name, and if so tells the kernel of it.
func (f *fileSystem) redoMake(c call, at place, out *fuse.EntryOut) (made bool, err error) {
	err = f.inDirectory(at, func(dir int) error { return f.lookUp(dir, at, c.caller.TID, out) })
	if err == unix.ENOENT {
		return false, nil
	}
	return true, err
}

// takeBackCreate removes the file that the last daemon made for a CREATE, which no one has
// seen. It could not simply be opened, since its mode need not allow that.
func (f *fileSystem) takeBackCreate(c call, at place) error {
	t := &target{place: at}
	if err := f.inspect(t); err != nil || !t.is(unix.S_IFREG) || t.st.Size > 0 {
		return err
	}
	return f.removing(vfile.Caller{}, t, func() error {
		return f.alter(c, alteration{verb: removing, of: t}, func() error {
			return f.inDirectory(at, func(dir int) error { return f.unlinkAt(dir, at.base, 0) })
		})
	})
}

// redoRemoval reports whether the last daemon has removed a target, and does what had to follow.
func (f *fileSystem) redoRemoval(c call, t *target) (made bool, err error) {
	if err := f.inspect(t); err != nil || t.has(c.earlier.From) {
		return false, err
	}
	f.lostNameEarlier(c, t, c.earlier.From)
	return true, nil
}

func (f *fileSystem) lostNameEarlier(c call, t *target, was targetRecord) {
	if n, _ := f.nodes.get(was.Node); n != nil {
		f.lostName(c.caller, n, t, was.Links)
	}
}

// redoRename is redoRemoval for a rename.
func (f *fileSystem) redoRename(c call, from, to *target, flags uint) (made bool, err error) {
	was, exchange := c.earlier, flags&unix.RENAME_EXCHANGE != 0
	if was.Done {
		return true, nil
	}
	if err := cmp.Or(f.inspect(from), f.inspect(to)); err != nil || !to.has(was.From) || from.has(was.From) {
		return false, err
	}
	if !exchange {
		f.lostNameEarlier(c, to, was.To)
	} else {
		f.Locks.RestoreClaims(was.Opens)
		f.nodes.moved(to.place, from.place, &from.st)
	}
	f.nodes.moved(from.place, to.place, &to.st)
	f.Locks.Renamed(from.name, to.name, exchange)
	c.leave(note{Acting: true, Done: true})
	return true, nil
}

// beforeAppending returns how much of an append the last daemon has written.
func (f *fileSystem) beforeAppending(c call, h *handle, length int) (written uint32, err error) {
	if f.Memory == nil {
		return 0, nil
	}
	var st unix.Stat_t
	if err := unix.Fstat(h.fd, &st); err != nil {
		return 0, err
	}
	if c.wasActing() {
		return uint32(min(max(st.Size-c.earlier.Size, 0), int64(length))), nil
	}
	c.leave(note{Acting: true, Size: st.Size})
	return 0, nil
}

// onceOnXAttr runs a change that fails unless an attribute is present beforehand, or unless it is absent.
func (c call) onceOnXAttr(path, key string, needsPresent bool, change func() error) error {
	if c.f.Memory == nil {
		return change()
	}
	_, err := unix.Getxattr(path, key, nil)
	if present := err == nil; present == needsPresent {
		c.leave(note{Acting: true})
	} else if c.wasActing() {
		return nil
	}
	return change()
}
