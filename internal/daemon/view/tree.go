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

	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/vfile"
)

// A textTree shows each dataset as text: it is .ctl/text/, .ctl/csv/ or .ctl/json/.
type textTree struct {
	Options
	// dir is its name. Only ctl.TextDir can be written.
	dir   string
	sizes sizes
	// peek has the same names.
	peek vfile.Tree
	// unfinished counts the drafts, with those that have been closed and are ending.
	unfinished atomic.Int64

	mu sync.Mutex
	// drafts has the datasets that are open for writing.
	drafts map[fileID]*draft
	// inherited has those of the last daemon.
	inherited map[verdict.ID]*draft
}

// Records returns the tree for one of ctl.ViewDirs. It has the names of peek, the
// tree that shows the datasets as they are.
func Records(o Options, dir string, peek vfile.Tree) vfile.Tree {
	t := &textTree{Options: o, dir: dir, peek: peek, drafts: map[fileID]*draft{}}
	if dir == ctl.TextDir && o.Writes != nil {
		o.Writes.ResumeOthers = t.resumeDrafts
	}
	return t
}

// List leaves out what cannot be opened here, so that a whole directory can be copied.
func (t *textTree) List(c vfile.Caller, names []string) ([]vfile.Info, error) {
	infos, err := t.peek.List(c, names)
	return slices.DeleteFunc(infos, func(info vfile.Info) bool {
		entry := append(slices.Clip(names), info.Name)
		if info.Mode.Type() == fs.ModeSymlink {
			_, err := t.Stat(c, entry)
			return err != nil
		}
		return info.Mode.IsRegular() && t.dir != ctl.TextDir && t.lacksCopybook(c, path.Join(entry...))
	}), err
}

// lacksCopybook is false if the caller cannot tell.
func (t *textTree) lacksCopybook(c vfile.Caller, name string) bool {
	file, _, err := t.open(c.User(), name, syscall.O_RDONLY)
	if err != nil {
		return false
	}
	defer file.Close()
	format, err := record.FormatOfFile(file)
	return err == nil && format.Copybook == ""
}

func (t *textTree) Stat(c vfile.Caller, names []string) (vfile.Info, error) {
	info, err := t.peek.Stat(c, names)
	switch name := path.Join(names...); {
	case err != nil:
	case info.Mode.IsRegular():
		info.Size, info.Inode = 0, identity
		info.Measure = func() (int64, error) { return t.measure(c, name) }
		if t.dir == ctl.TextDir && t.Store.MayHold(c.User(), name, true) == nil {
			info.Mode |= 0o222
		}
	case info.Mode.Type() == fs.ModeSymlink:
		info.Target, err = t.linkTarget(path.Dir(name), info.Target)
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
	if writes(flags) && t.dir != ctl.TextDir {
		return nil, syscall.EROFS
	}
	if slot := vfile.SlotOf(call); slot.Resumed() && !writes(flags) {
		return t.resumeReader(slot, names, name, flags)
	} else if slot.Resumed() {
		return t.resumeWriter(slot, name, flags)
	}
	hold, err := t.hold(call, slices.Concat([]string{t.dir}, names), []string{name}, flags)
	if err != nil {
		return nil, err
	}
	if hold == nil && (t.unfinished.Load() > 0 || t.dir != ctl.TextDir) { // no enqueue makes this open wait for a close that has returned
		t.Files.Settle()
	}
	file, err := t.openHeld(call, name, hold, flags)
	if err != nil {
		release(hold)
		return nil, t.logged("a view cannot be opened", name, err)
	}
	if reader, ok := file.(*textReader); ok {
		reader.save(vfile.SlotOf(call))
	}
	return file, nil
}

func (t *textTree) openHeld(call vfile.Call, name string, hold *locks.Hold, flags int) (vfile.File, error) {
	c := call.Caller()
	if !writes(flags) {
		return t.openReader(c, name, hold)
	}
	if err := t.checkWritable(c, name); err != nil {
		return nil, err
	}
	return t.openWriter(call, name, hold, flags)
}

// logged logs err if it says more than its errno, which is all that the caller gets.
func (t *textTree) logged(what, name string, err error) error {
	if _, explained := errors.AsType[*fault.Error](err); explained {
		t.Log.Warn(what, "view", t.dir, "dataset", name, "error", err)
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

func (t *textTree) copybookOf(f record.Format) (*copybook.Copybook, error) {
	book, err := copybook.Load(f, shelf{t.Store}.read)
	if err != nil {
		return nil, fault.New(syscall.EINVAL, err.Error())
	}
	return book, nil
}
