package view

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/vfile"
)

// textTree is .ctl/text/.
type textTree struct {
	Options
	// peek has the same names.
	peek vfile.Tree
	// unfinished counts the drafts, with those that have been closed and are ending.
	unfinished atomic.Int64

	mu sync.Mutex
	// drafts has the datasets that are open for writing.
	drafts map[fileID]*draft
}

// Text returns the tree for ctl.TextDir. It has the names of peek, the tree that
// shows the datasets as they are.
func Text(o Options, peek vfile.Tree) vfile.Tree {
	return &textTree{Options: o, peek: peek, drafts: map[fileID]*draft{}}
}

func (t *textTree) List(c vfile.Caller, names []string) ([]vfile.Info, error) {
	infos, err := t.peek.List(c, names)
	return slices.DeleteFunc(infos, func(info vfile.Info) bool {
		if info.Mode.Type() != fs.ModeSymlink {
			return false
		}
		_, err := t.Stat(c, append(slices.Clip(names), info.Name))
		return err != nil
	}), err
}

// Stat gives a file the size 0, as /proc does. The true size would take an
// enqueue and a reading of every record, and programs trust any other.
func (t *textTree) Stat(c vfile.Caller, names []string) (vfile.Info, error) {
	info, err := t.peek.Stat(c, names)
	switch {
	case err != nil:
	case info.Mode.IsRegular():
		info.Size, info.Inode = 0, identity
		if t.Store.MayHold(c.User(), path.Join(names...), true) == nil {
			info.Mode |= 0o222
		}
	case info.Mode.Type() == fs.ModeSymlink:
		info.Target, err = t.linkTarget(path.Dir(path.Join(names...)), info.Target)
	}
	return info, err
}

// linkTarget keeps a symbolic link within the view. One that left it would lead
// a program to raw records, where it expects lines.
func (t *textTree) linkTarget(dir, target string) (string, error) {
	if !path.IsAbs(target) {
		if filepath.IsLocal(path.Join(dir, target)) {
			return target, nil
		}
	} else if name, inside := ctl.Beneath(t.Mountpoint, path.Clean(target)); inside {
		return filepath.Rel(dir, name)
	}
	return "", syscall.ENOENT
}

func (t *textTree) Open(call vfile.Call, names []string, flags int) (vfile.File, error) {
	name := path.Join(names...)
	hold, err := t.hold(call, slices.Concat([]string{ctl.TextDir}, names), []string{name}, flags)
	if err != nil {
		return nil, err
	}
	if hold == nil && t.unfinished.Load() > 0 { // no enqueue makes this open wait for a close that has returned
		t.Files.Settle()
	}
	var file vfile.File
	if writes(flags) {
		file, err = t.openWriter(call.Caller(), name, hold, flags)
	} else {
		file, err = t.openReader(call.Caller(), name, hold)
	}
	if err != nil {
		release(hold)
		return nil, t.logged("a dataset cannot be opened as text", name, err)
	}
	return file, nil
}

// logged logs err if it says more than its errno, which is all that the caller gets.
func (t *textTree) logged(what, name string, err error) error {
	if _, explained := errors.AsType[*fault.Error](err); explained {
		t.Log.Warn(what, "dataset", name, "error", err)
	}
	return err
}

// formatOf returns the format of an open dataset.
func formatOf(file *os.File) (record.Format, error) {
	f, err := record.FormatOfFile(file)
	if err != nil {
		return f, fault.New(syscall.EINVAL, err.Error())
	}
	return f, nil
}
