package view

import (
	"crypto/rand"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// concatTree is .ctl/concat/. Its concatenations have random names, and are not listed.
type concatTree struct {
	Options
	mu      sync.Mutex
	defined map[string][]ctl.Part
}

// Concat returns the tree for ctl.ConcatDir.
func Concat(o Options) vfile.Tree { return &concatTree{Options: o, defined: map[string][]ctl.Part{}} }

func (t *concatTree) add(name string, parts []ctl.Part) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.defined[name] = parts
}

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
	info = vfile.Info{Mode: 0o444, UID: c.UID, GID: c.GID, ModTime: time.Unix(0, 0), Inode: identity, Cached: true}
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
	size = max(size-int64(part.Skip)-int64(part.Trim), 0)
	if part.End != 0 {
		size++
	}
	return size
}

func (*concatTree) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, nil }

func (t *concatTree) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	if path[0] == ctl.ConcatNew {
		d := &definition{tree: t, slot: vfile.SlotOf(call), input: jsonl.Decoder[[]ctl.Part]{Limit: ctl.MaxMessage}}
		d.resume()
		return d, nil
	}
	if slot := vfile.SlotOf(call); slot.Resumed() { // its definition may have gone
		return t.resumeConcatenation(slot, []string{ctl.ConcatDir, path[0]}, flags)
	}
	parts, err := t.find(path[0])
	if err != nil {
		return nil, err
	} else if writes(flags) {
		return nil, syscall.EROFS
	}
	return t.openConcatenation(call, []string{ctl.ConcatDir, path[0]}, parts, flags)
}

// A definition is an open of ctl.ConcatNew.
type definition struct {
	tree *concatTree
	slot *handover.Slot

	mu    sync.Mutex
	input jsonl.Decoder[[]ctl.Part]
	// name is empty until the parts have come. unread is what is left to read of it.
	name, unread string
}

func (*definition) Stream() {}

func (d *definition) Write(call vfile.Call, p []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.input.Feed(p, d.define); err != nil {
		d.slot.Memory().Commit(d.change())
		return err
	}
	vfile.Commit(call, nil, d.change())
	return nil
}

// define makes the concatenation. The caller has d.mu.
func (d *definition) define(parts []ctl.Part) error {
	unnamed := func(part ctl.Part) bool { return dataset.CheckName(string(part.Name)) != nil }
	if d.name != "" || len(parts) > ctl.MaxParts || slices.ContainsFunc(parts, unnamed) {
		return syscall.EINVAL
	}
	d.name = rand.Text()
	d.unread = d.name
	d.tree.add(d.name, parts)
	return nil
}

func (d *definition) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	vfile.Commit(call, p[:n], d.change())
	return n, nil
}

func (d *definition) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tree.mu.Lock()
	defer d.tree.mu.Unlock()
	delete(d.tree.defined, d.name)
}
