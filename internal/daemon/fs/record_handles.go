package fs

import (
	"cmp"
	"math"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/mark"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

// A handleRecord is an open dataset, for the daemon's successor. It is saved before the
// open is answered, and deleted before its descriptors are closed.
type handleRecord struct {
	FH   uint64 `cbor:"1,keyasint"`
	Node uint64 `cbor:"2,keyasint"`
	// Opening is the request that made it. If that was never answered, the kernel does not have the file open.
	Opening uint64 `cbor:"3,keyasint"`
	FD      int    `cbor:"4,keyasint"`
	Flags   int    `cbor:"5,keyasint"`
	TID     int    `cbor:"6,keyasint"`
	Dir     uint64 `cbor:"7,keyasint"`
	UID     uint32 `cbor:"8,keyasint,omitempty"`
	// Token is empty if it has no hold.
	Token       enq.Token `cbor:"9,keyasint,omitempty"`
	HoldsAtOpen bool      `cbor:"10,keyasint,omitempty"`
	// Guard, Backing and their users are the same for all the opens of a node.
	Guard      int    `cbor:"11,keyasint"`
	GuardUID   uint32 `cbor:"12,keyasint,omitempty"`
	Backing    int32  `cbor:"13,keyasint,omitempty"`
	BackingUID uint32 `cbor:"14,keyasint,omitempty"`
	Mappable   bool   `cbor:"15,keyasint,omitempty"`
	// Closed is set if only a mapping may be left.
	Closed bool `cbor:"16,keyasint,omitempty"`
	// Writer is nil for an open that only reads a file that is in no way special.
	Writer *writerRecord `cbor:"17,keyasint,omitempty"`
}

func (handleRecord) RecordKind() handover.Kind { return "open" }

type writerRecord struct {
	// Size and Modified are those of the file when it was opened.
	Size, Modified int64 `cbor:",omitempty"`
	// Original is as in opens, and Swapping is that descriptor while the file is being replaced.
	Original, Swapping               int           `cbor:",omitempty"`
	AppendOnly, Uploads, UploadBegun bool          `cbor:",omitempty"`
	Mark                             *mark.Mark    `cbor:",omitempty"`
	Mod                              *modRecord    `cbor:",omitempty"`
	Temp                             *tempRecord   `cbor:",omitempty"`
	Keeper                           *keeperRecord `cbor:",omitempty"`
	Write                            writeRecord   `cbor:",omitzero"`
	Job                              jobRecord     `cbor:",omitzero"`
}

type modRecord struct {
	Name                    string
	Next                    int64
	Fresh, HasRead, Refused bool
}

type tempRecord struct {
	FD         int
	HiddenName string
}

type keeperRecord struct {
	Program, Job  string
	UID           uint32
	Size          int64
	Updates, Done bool
}

// save records a handle as it is now. The caller must not have the node's mu.
func (f *fileSystem) save(h *handle) {
	if f.Memory == nil {
		return
	}
	o := &h.node.opens
	o.mu.Lock()
	defer o.mu.Unlock()
	f.saveLocked(h)
}

// saveLocked is save for a caller that has the node's mu.
func (f *fileSystem) saveLocked(h *handle) {
	if f.Memory == nil || h.closed || h.fh == 0 { // truncate(2) has a handle that is no open
		return
	}
	o := &h.node.opens
	r := handleRecord{
		FH: h.fh, Node: h.node.id, Opening: h.opening, FD: h.fd, Flags: h.flags, TID: h.opener.tid, UID: h.uid, HoldsAtOpen: h.holdsAtOpen,
		Guard: o.guard.fd, GuardUID: o.guardUID, Backing: o.backing, BackingUID: o.backingUID, Mappable: o.mappable, Closed: h.released,
	}
	if h.opener.dir != nil {
		r.Dir = h.opener.dir.id
	}
	if hold := h.hold.get(); hold != nil {
		r.Token = hold.Token()
	}
	if writes(h.flags) || o.original != 0 {
		r.Writer = f.writerRecordOf(h)
	}
	f.Memory.Save(&h.record, &r)
}

func (f *fileSystem) writerRecordOf(h *handle) *writerRecord {
	r := &writerRecord{
		Size: h.version.size, Modified: h.version.modified.Nano(), Original: h.node.original, Swapping: h.swapping,
		AppendOnly: h.appendOnly, Uploads: h.uploads, UploadBegun: h.uploadBegun.Load(), Mark: h.mark,
		Write: f.writeRecordOf(h), Job: jobRecordOf(h),
	}
	if a := h.mod; a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		r.Mod = &modRecord{a.name, a.next, a.fresh, a.hasRead, a.refused}
	}
	if h.temp != nil {
		r.Temp = &h.temp.made
	}
	if k := h.keeper; k != nil {
		r.Keeper = &keeperRecord{k.by.Program, k.by.Job, k.by.UID, k.size, k.updates, k.done.Load()}
	}
	return r
}

// resumeHandles restores the files that the kernel has open, and returns their passthrough ids.
func (f *fileSystem) resumeHandles(unanswered map[uint64]bool) (backings map[int32]bool, err error) {
	records, err := handover.Load[handleRecord](f.Memory)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(records, func(a, b handover.Inherited[handleRecord]) int { return cmp.Compare(a.Value.FH, b.Value.FH) })
	backings = map[int32]bool{}
	var unopened []handleRecord
	for _, r := range records {
		n, _ := f.nodes.get(r.Value.Node)
		if n == nil || unanswered[r.Value.Opening] {
			unopened = append(unopened, r.Value)
			f.Memory.Delete(&r.Record)
			continue
		}
		f.resumeHandle(n, &r.Value, r.Record)
		backings[n.backing] = true
	}
	for _, r := range unopened {
		f.failIfEmptied(&r)
		if n, _ := f.nodes.get(r.Node); n == nil || !n.isOpen() {
			_ = unix.Flock(r.Guard, unix.LOCK_UN) // the kernel may keep the file a little longer
			f.keepOriginal(n, r.Writer)
		}
	}
	return backings, nil
}

func (f *fileSystem) resumeHandle(n *node, r *handleRecord, record handover.Record) {
	h := &handle{fh: r.FH, opening: r.Opening, node: n, fd: r.FD, flags: r.Flags, uid: r.UID, holdsAtOpen: r.HoldsAtOpen, released: r.Closed, record: record}
	h.opener.tid = r.TID
	h.opener.dir, _ = f.nodes.get(r.Dir) // the kernel may have forgotten it
	f.Memory.Claim(r.FD, r.Guard)
	if hold := f.Locks.Resume(r.Token); hold != nil {
		var granted holdOwner
		granted.own(hold)
		h.takeHold(&granted, f.nodes.inode(n.file))
	}
	o := &n.opens
	if len(o.handles) == 0 {
		o.guard, o.guardUID, o.backing, o.backingUID = newSharedFD(r.Guard), r.GuardUID, r.Backing, r.BackingUID
		f.descriptors.add(o.guardUID, 1)
		if o.backing != 0 {
			_, _ = unix.FcntlInt(uintptr(r.Guard), unix.F_SETLEASE, unix.F_UNLCK) // the last daemon may have been trying one
		}
	}
	if h.fd != r.Guard && h.fd >= 0 {
		f.descriptors.add(h.uid, 1)
	}
	o.handles, o.mappable = append(o.handles, h), o.mappable || r.Mappable
	if h.holdsAtOpen && writes(h.flags) {
		o.writers++
	}
	if r.Writer != nil {
		f.resumeWriter(h, r.Writer)
	}
	o.resumeLock(f.mayHaveSurvivors() && h.holdsAtOpen)
	f.lend(h, n.backingFile().ino)
	f.handles.put(h.fh, h)
	f.rewrites.opened(h, false)
}

// resumeLock notes the flock that the guard bears, or should.
func (o *opens) resumeLock(wanted bool) {
	if wanted && o.writers > 0 {
		o.setLock(unix.LOCK_EX)
	} else if wanted {
		o.setLock(unix.LOCK_SH)
	}
}

func (f *fileSystem) resumeWriter(h *handle, r *writerRecord) {
	h.version = version{size: r.Size, modified: unix.NsecToTimespec(r.Modified)}
	h.appendOnly, h.uploads, h.mark = r.AppendOnly, r.Uploads, r.Mark
	h.uploadBegun.Store(r.UploadBegun)
	h.node.original = cmp.Or(h.node.original, r.Original)
	f.Memory.Claim(r.Original)
	if a := r.Mod; a != nil {
		h.mod = &appender{name: a.Name, next: a.Next, fresh: a.Fresh, hasRead: a.HasRead, refused: a.Refused}
	}
	if t := r.Temp; t != nil {
		f.Memory.Claim(t.FD)
		h.temp = &temp{uid: h.uid, file: f.Store.ResumeTemp(t.FD, t.HiddenName), made: *t}
		f.descriptors.add(h.uid, 1)
		f.temps.set(f.nodes.inode(h.node.file), h.temp)
	}
	if k := r.Keeper; k != nil {
		h.keeper = &keeper{by: versions.Note{UID: k.UID, Program: k.Program, Job: k.Job}, size: k.Size, updates: k.Updates}
		h.node.shareKeeper(h)
		h.keeper.done.Store(h.keeper.done.Load() || k.Done)
	}
	if r.Swapping != 0 {
		f.resumeSwap(h, r.Swapping)
		defer f.save(h) // once it has its job and its write
	}
	f.resumeJob(h, r.Job)
	f.resumeWrite(h, r.Write)
}

func (f *fileSystem) noteSwap(h *handle, original int) {
	h.node.mu.Lock()
	defer h.node.mu.Unlock()
	h.swapping = original
	f.saveLocked(h)
}

// resumeSwap completes a swapFile that the last daemon died in, if that had put another
// file in the place of the handle's.
func (f *fileSystem) resumeSwap(h *handle, original int) {
	n := h.node
	at := f.nodes.presentPlace(n, place{})
	name := f.nodes.name(at)
	st, err := f.Store.Stat(name)
	if err != nil || at.dir == nil || idOf(&st) == n.file {
		return
	}
	f.Memory.Claim(original)
	var own unix.Stat_t
	if unix.Fstat(h.fd, &own) != nil || idOf(&own) != idOf(&st) {
		fresh, err := f.Store.OpenAt(name, backingFlags(h.flags), 0)
		if err != nil { // no write may reach the old file, which is a version now
			f.Log.Error("a file that was being emptied cannot be opened again, so its writer will fail", "dataset", name, "error", err)
			fresh, _ = unix.Open(store.FDPath(original), unix.O_PATH|unix.O_CLOEXEC, 0)
		}
		_ = unix.Dup3(fresh, h.fd, unix.O_CLOEXEC) // both are open
		_ = unix.Close(fresh)
	}
	f.nodes.replace(n, idOf(&st))
	n.original = original
}

// keepOriginal notes that an open, which was never answered, may have given its node
// another file. Either argument may be nil.
func (f *fileSystem) keepOriginal(n *node, r *writerRecord) {
	if n != nil && r != nil && n.original == 0 && cmp.Or(r.Original, r.Swapping) != 0 {
		n.original = cmp.Or(r.Original, r.Swapping)
		f.Memory.Claim(n.original)
		f.writes.swapped = append(f.writes.swapped, n)
	}
}

// settleReplacements deals with the nodes that an open, which was never answered, had
// given another file. It follows the recovery of that open's transaction.
func (f *fileSystem) settleReplacements() {
	// If the new file has stayed, the node must lead to it. The open may have had its one retry.
	for _, n := range f.writes.swapped {
		if st, err := f.Store.Stat(f.nodes.name(f.nodes.placeOf(n, 0))); err == nil && idOf(&st) != n.file {
			f.nodes.replace(n, idOf(&st))
		} else {
			_ = unix.Close(n.original)
			n.original = 0
		}
	}
	f.writes.swapped = nil
	for _, n := range f.nodes.withReplacements() {
		if n.isOpen() || n.original != 0 {
			continue
		}
		if st, err := f.Store.Stat(f.nodes.name(f.nodes.placeOf(n, 0))); err == nil && idOf(&st) == n.file {
			f.nodes.unreplace(n)
		} else {
			f.nodes.retire(n)
		}
	}
}

// A listingRecord is an open directory.
type listingRecord struct {
	FH, Node, Opening uint64
	FD                int
	UID               uint32          `cbor:",omitempty"`
	Before            []fuse.DirEntry `cbor:",omitempty"`
}

func (listingRecord) RecordKind() handover.Kind { return "list" }

func (f *fileSystem) saveListing(l *listing) {
	if f.Memory != nil {
		f.Memory.Save(&l.record, &listingRecord{l.fh, l.node.id, l.opening, l.fd, l.uid, l.before})
	}
}

func (f *fileSystem) resumeListings(unanswered map[uint64]bool) error {
	records, err := handover.Load[listingRecord](f.Memory)
	for _, r := range records {
		v := r.Value
		n, _ := f.nodes.get(v.Node)
		if n == nil || unanswered[v.Opening] {
			f.Memory.Delete(&r.Record)
			continue
		}
		f.Memory.Claim(v.FD)
		f.descriptors.add(v.UID, 1)
		const nowhere = math.MaxUint64 // so that the next read seeks
		f.listings.put(v.FH, &listing{fh: v.FH, opening: v.Opening, node: n, fd: v.FD, uid: v.UID, offset: nowhere, before: v.Before, record: r.Record})
	}
	return err
}
