package ctlserver

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// peek is a read-only view of the datasets that takes no enqueues. Everything
// is done as the caller, so the modes that it shows need not keep anyone out.
type peek struct{ store *store.Store }

func (p peek) open(c vfile.Caller, path []string, flags int) (fd int, err error) {
	name := cmp.Or(strings.Join(path, "/"), ".")
	if dataset.CheckName(name) != nil {
		return -1, unix.ENOENT
	}
	err = c.User().Do(func() (err error) {
		fd, err = p.store.OpenAt(name, flags, 0)
		return err
	})
	return fd, err
}

func (p peek) Stat(c vfile.Caller, path []string) (vfile.Info, error) {
	fd, err := p.open(c, path, unix.O_PATH)
	if err != nil {
		return vfile.Info{}, err
	}
	defer unix.Close(fd)
	return describe(fd)
}

// describe gives a file the inode of its backing file, by which tail -F tells
// that a log has been rotated.
func describe(fd int) (vfile.Info, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return vfile.Info{}, err
	}
	entry := vfile.Info{Mode: 0o444, UID: st.Uid, GID: st.Gid, Size: st.Size, ModTime: time.Unix(st.Mtim.Unix())}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		entry.Inode = st.Ino
	case unix.S_IFDIR:
		entry.Mode = directoryMode
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", target)
		if err != nil {
			return entry, err
		}
		entry.Mode, entry.Target = fs.ModeSymlink|fs.ModePerm, string(target[:n])
	default:
		return entry, unix.ENOENT
	}
	return entry, nil
}

func (p peek) List(c vfile.Caller, path []string) ([]vfile.Info, error) {
	fd, err := p.open(c, path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), store.FDPath(fd))
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	var infos []vfile.Info
	for _, e := range entries {
		if e.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 && dataset.CheckName(strings.Join(append(slices.Clip(path), e.Name()), "/")) == nil {
			infos = append(infos, vfile.Info{Name: e.Name(), Mode: e.Type()})
		}
	}
	return infos, err
}

func (p peek) Open(call vfile.Call, path []string, flags int) (vfile.File, error) {
	if writes(flags) {
		return nil, unix.EROFS
	}
	file, err := vfile.OpenBacking(call, func() (int, error) {
		return p.open(call.Caller(), path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	})
	return peekedFile{file}, err
}

// A peekedFile goes on describing its backing file after that has been renamed.
type peekedFile struct{ vfile.Backing }

func (f peekedFile) Stat() (vfile.Info, error) { return describe(f.FD) }

func (o Options) log(call vfile.Call) (vfile.File, error) {
	return vfile.OpenBacking(call, func() (int, error) {
		o.FlushLog()
		return o.Store.OpenAt(o.Log, unix.O_RDONLY, 0)
	})
}
