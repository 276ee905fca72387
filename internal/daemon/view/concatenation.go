package view

import (
	"io"
	"os"
	"slices"
	"sort"
	"sync"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// A concatenation is an open of one. Each part has the size that it had then. Only
// one is open at a time, since there may be thousands.
type concatenation struct {
	Options
	user  store.User
	hold  *locks.Hold
	slot  *handover.Slot
	parts []placedPart

	mu sync.Mutex
	// file is that of current, or nil.
	file    *os.File
	current *placedPart
}

type placedPart struct {
	ctl.Part
	id fileID
	// start and end are offsets in the concatenation.
	start, end int64
}

func (o Options) openConcatenation(call vfile.Call, path []string, parts []ctl.Part, flags int) (vfile.File, error) {
	var names []string
	for _, part := range parts {
		names = append(names, string(part.Name))
	}
	slices.Sort(names)
	hold, err := o.hold(call, path, slices.Compact(names), flags)
	if err != nil {
		return nil, err
	}
	c, end := &concatenation{Options: o, user: call.Caller().User(), hold: hold, slot: vfile.SlotOf(call)}, int64(0)
	for _, part := range parts {
		st, err := o.Store.Stat(string(part.Name))
		if err != nil {
			release(hold)
			return nil, err
		}
		start := end
		end += sizeOf(part, st.Size)
		c.parts = append(c.parts, placedPart{Part: part, id: fileID{st.Dev, st.Ino}, start: start, end: end})
	}
	c.save()
	return c, nil
}

func (c *concatenation) Read(_ vfile.Call, p []byte, off int64) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := sort.Search(len(c.parts), func(i int) bool { return c.parts[i].end > off })
	for ; i < len(c.parts) && n < len(p); i++ {
		part, at := &c.parts[i], off+int64(n)
		piece := p[n:][:min(int64(len(p)-n), part.end-at)]
		if err := c.readPart(part, piece, at); err != nil {
			c.Log.Warn("a part of a concatenation cannot be read", "dataset", string(part.Name), "error", err)
			return 0, err
		}
		n += len(piece)
	}
	if err := c.hold.Check(); err != nil {
		return 0, err
	}
	return n, nil
}

// readPart fills p, which lies within one part, from an offset in the concatenation.
func (c *concatenation) readPart(part *placedPart, p []byte, off int64) error {
	if part.End != 0 && off+int64(len(p)) == part.end {
		p[len(p)-1] = part.End
		p = p[:len(p)-1]
	}
	if part != c.current {
		file, _, err := c.open(c.user, string(part.Name), syscall.O_RDONLY)
		if err != nil {
			return err
		}
		if id, err := idOf(file); err != nil || id != part.id {
			_ = file.Close() // it was not read
			return errMoved
		}
		_ = c.file.Close() // it was only read, or is nil
		c.file, c.current = file, part
	}
	_, err := c.file.ReadAt(p, off-part.start+int64(part.Skip))
	if err == io.EOF {
		return errShrank
	}
	return err
}

func (*concatenation) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (c *concatenation) Close() {
	c.slot.Delete()
	_ = c.file.Close() // it was only read, or is nil
	release(c.hold)
}
