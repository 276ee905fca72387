package vfile

import (
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

type snapshotRecord struct{ Text []byte }

func (snapshotRecord) RecordKind() handover.Kind { return "snap" }

// OpenSnapshot returns the Snapshot that take makes, and after a takeover the same one.
func OpenSnapshot(c Call, take func() (Snapshot, error)) (Snapshot, error) {
	slot := SlotOf(c)
	if slot.Resumed() {
		var r snapshotRecord
		err := slot.Load(&r)
		return r.Text, err
	}
	text, err := take()
	// One that is too large for a record must cost only its own reader a takeover.
	if err == nil && len(text) < handover.MaxSize-1<<10 {
		slot.Save(snapshotRecord{text})
	}
	return text, err
}

// A Backing is a read-only File that has the content of a descriptor.
type Backing struct {
	FD   int
	slot *handover.Slot
}

type backingRecord struct{ FD int }

func (backingRecord) RecordKind() handover.Kind { return "desc" }

// OpenBacking returns the file that open opens, and after a takeover the same one, whatever
// has become of its name.
func OpenBacking(c Call, open func() (fd int, err error)) (Backing, error) {
	slot := SlotOf(c)
	if slot.Resumed() {
		var r backingRecord
		err := slot.Load(&r)
		slot.Memory().Claim(r.FD)
		return Backing{r.FD, slot}, err
	}
	fd, err := open()
	if err == nil {
		slot.Save(backingRecord{fd})
	}
	return Backing{fd, slot}, err
}

// Read implements File.
func (b Backing) Read(_ Call, p []byte, off int64) (int, error) {
	n, err := unix.Pread(b.FD, p, off)
	return max(n, 0), err
}

// Write implements File.
func (Backing) Write(Call, []byte) error { return unix.EBADF }

// Close implements File.
func (b Backing) Close() {
	b.slot.Delete()
	_ = unix.Close(b.FD) // it was only read
}
