package view

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/ctl"
	"dsfs/internal/locks"
	"dsfs/internal/vfile"
)

// concatTree is .ctl/concat/. Its concatenations have random names, and are not listed.
type concatTree struct {
	Options
	mu      sync.Mutex
	defined map[string][]ctl.Part
}

// Concat returns the tree for ctl.ConcatDir.
func Concat(o Options) vfile.Tree { return &concatTree{Options: o, defined: map[string][]ctl.Part{}} }

func (t *concatTree) find(name string) ([]ctl.Part, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if parts, ok := t.defined[name]; ok {
		return parts, nil
	}
	return nil, syscall.ENOENT
}

func (t *concatTree) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	info := vfile.Info{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Static: true}
	if len(path) == 0 {
		info.Mode = fs.ModeDir | 0o555
		return info, nil
	} else if path[0] == ctl.ConcatNew {
		info.Mode = 0o666
		return info, nil
	}
	parts, err := t.find(path[0])
	if err != nil {
		return info, err
	}
	info = vfile.Info{Mode: 0o444, UID: c.UID, GID: c.GID, ModTime: time.Unix(0, 0)}
	err = c.User().Do(func() error {
		for _, part := range parts {
			st, err := t.Store.Stat(string(part.Name))
			if err != nil {
				return err
			}
			info.Size += sizeOf(part, st.Size)
			if modified := time.Unix(st.Mtim.Unix()); modified.After(info.ModTime) {
				info.ModTime = modified
			}
		}
		return nil
	})
	return info, err
}

// sizeOf returns how many bytes a dataset of some size gives its concatenation.
func sizeOf(part ctl.Part, size int64) int64 {
	if size = max(size-int64(part.Skip), 0); part.End != 0 {
		size++
	}
	return size
}

func (*concatTree) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, nil }

func (t *concatTree) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	if path[0] == ctl.ConcatNew {
		return &definition{tree: t}, nil
	}
	parts, err := t.find(path[0])
	if err != nil {
		return nil, err
	} else if writes(flags) {
		return nil, syscall.EROFS
	}
	var names []string
	for _, part := range parts {
		names = append(names, string(part.Name))
	}
	slices.Sort(names)
	c := &concatenation{}
	if c.hold, err = t.hold(call, vfile.Inode([]string{ctl.ConcatDir, path[0]}), slices.Compact(names), flags); err != nil {
		return nil, err
	}
	user, end := call.Caller().User(), int64(0)
	for _, part := range parts {
		file, size, err := t.open(user, string(part.Name), unix.O_RDONLY)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.parts = append(c.parts, openPart{Part: part, file: file, start: end, end: end + sizeOf(part, size)})
		end += sizeOf(part, size)
	}
	return c, nil
}

// A definition is an open of ctl.ConcatNew. Its first read defines a
// concatenation of what has been written.
type definition struct {
	tree *concatTree

	mu    sync.Mutex
	input []byte
	name  string
	// unread is what is left to read of the name.
	unread string
}

func (*definition) Stream() {}

func (d *definition) Write(_ vfile.Call, p []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.name != "" {
		return syscall.EINVAL
	} else if len(d.input)+len(p) > ctl.MaxMessage {
		return syscall.EMSGSIZE
	}
	d.input = append(d.input, p...)
	return nil
}

func (d *definition) Read(_ vfile.Call, p []byte, _ int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.input) > 0 {
		var parts []ctl.Part
		unnamed := func(part ctl.Part) bool { return dataset.CheckName(string(part.Name)) != nil }
		if json.Unmarshal(d.input, &parts) != nil || len(parts) > ctl.MaxParts || slices.ContainsFunc(parts, unnamed) {
			return 0, syscall.EINVAL
		}
		d.input, d.name = nil, rand.Text()
		d.unread = d.name
		d.tree.mu.Lock()
		defer d.tree.mu.Unlock()
		d.tree.defined[d.name] = parts
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *definition) Close() {
	d.tree.mu.Lock()
	defer d.tree.mu.Unlock()
	delete(d.tree.defined, d.name)
}

// A concatenation is an open of one. Each part has the size that it had then.
type concatenation struct {
	hold  *locks.Hold
	parts []openPart
}

type openPart struct {
	ctl.Part
	file *os.File
	// start and end are offsets in the concatenation.
	start, end int64
}

func (c *concatenation) Read(_ vfile.Call, p []byte, off int64) (n int, err error) {
	first := sort.Search(len(c.parts), func(i int) bool { return c.parts[i].end > off })
	for _, part := range c.parts[first:] {
		at := off + int64(n)
		piece := p[n:][:min(int64(len(p)-n), part.end-at)]
		n += len(piece)
		if part.End != 0 && len(piece) > 0 && off+int64(n) == part.end {
			piece[len(piece)-1] = part.End
			piece = piece[:len(piece)-1]
		}
		if _, err := part.file.ReadAt(piece, at-part.start+int64(part.Skip)); err == io.EOF {
			return 0, syscall.EIO // the dataset has been cut short, so the rest would be out of place
		} else if err != nil {
			return 0, err
		}
		if n == len(p) {
			break
		}
	}
	if err := c.hold.Check(); err != nil {
		return 0, err
	}
	return n, nil
}

func (*concatenation) Write(vfile.Call, []byte) error { return syscall.EBADF }

func (c *concatenation) Close() {
	for _, part := range c.parts {
		_ = part.file.Close() // it was only read
	}
	release(c.hold)
}
