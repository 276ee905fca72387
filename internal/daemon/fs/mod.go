package fs

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// An appender follows an open of a dataset that its job has with status mod. Every
// write is moved to the end of the file, which suits a program that writes from start
// to finish. One that updates in place would lose its records, so it is refused.
type appender struct {
	name string
	// fresh is set if the file was empty at the open, and so has nothing to protect.
	fresh bool

	mu sync.Mutex
	// next is the offset that a program which writes in order would give.
	next int64
	// hasRead means that the program knows the file's true offsets, and refused that
	// it has tried to change what was there.
	hasRead, refused bool
}

// read notes that the program has read the file, and reports whether that is news. a may be nil.
func (a *appender) read() (first bool) {
	if a != nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		first, a.hasRead = !a.hasRead, true
	}
	return first
}

// place says whether a write that is aimed at offset goes to the end of a file of the
// given size, or goes where it is aimed, or is refused.
func (a *appender) place(offset, length, size int64) (appends bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.refused:
	case offset == size, offset == a.next && !a.hasRead:
		a.next = offset + length
		return true, nil
	case a.fresh:
		a.hasRead = true // from now on its offsets are the file's
		return false, nil
	}
	a.refused = true
	return false, unix.EPERM
}

// placeWrite is appender.place for an open file. A mapped page has a fixed place.
func (f *fileSystem) placeWrite(c call, h *handle, offset int64, length int, mapped bool) (appends bool, err error) {
	if c.wasActing() { // the last daemon has moved it to the end
		h.mod.mu.Lock()
		defer h.mod.mu.Unlock()
		h.mod.next = offset + int64(length)
		return true, nil
	}
	var st unix.Stat_t
	if err := unix.Fstat(h.fd, &st); err != nil {
		return false, err
	}
	if mapped {
		return false, h.changeInPlace()
	}
	appends, err = h.mod.place(offset, int64(length), st.Size)
	if err != nil {
		f.save(h)
		return false, h.changeInPlace()
	}
	return appends, nil
}

// changeInPlace refuses a change to what a mod dataset had. That fails the job too,
// since GnuCOBOL, for one, ignores an error in writing an indexed file's pages.
func (h *handle) changeInPlace() error {
	if h.mod == nil || h.mod.fresh {
		return nil
	}
	h.hold.get().NoteMisuse(h.mod.name, modError("update", h.mod.name))
	return unix.EPERM
}

// mayLoseName refuses to remove, rename or replace a mod dataset that has content.
func (op *operation) mayLoseName(t *target) error {
	hold := op.hold.get()
	if !t.is(unix.S_IFREG) || t.st.Size == 0 || !hold.Appends(t.name) {
		return nil
	}
	hold.NoteMisuse(t.name, modError("remove or replace", t.name))
	return unix.EPERM
}

func modError(verb, name string) error {
	return fmt.Errorf("the job ended abnormally, since it tried to %s %s, and status mod only appends; give the DD status old", verb, ctl.Quote(name))
}
