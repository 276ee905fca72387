package fs

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
)

// notepad is a control tree with a link, and one file that can be edited.
type notepad struct {
	text            []byte
	flushes, closes int
}

func (n *notepad) Stat(_ vfile.Caller, path []string) (vfile.Info, error) {
	info, found := map[string]vfile.Info{
		"":     {Mode: fs.ModeDir | 0o555, Static: true},
		"link": {Mode: fs.ModeSymlink | 0o777, Target: "pad"},
		"pad":  {Mode: 0o666, Size: int64(len(n.text)), Descriptors: 2},
	}[strings.Join(path, "/")]
	if !found {
		return info, unix.ENOENT
	}
	return info, nil
}

func (*notepad) List(vfile.Caller, []string) ([]vfile.Info, error) {
	return []vfile.Info{{Name: "pad"}}, nil
}

func (n *notepad) Open(vfile.Call, []string, int) (vfile.File, error) { return n, nil }
func (*notepad) Write(vfile.Call, []byte) error                       { return unix.EBADF }
func (n *notepad) Flush(vfile.Call) error                             { n.flushes++; return nil }
func (n *notepad) Truncate(_ vfile.Call, size int64) error            { n.text = n.text[:size]; return nil }
func (n *notepad) Close()                                             { n.closes++ }

func (n *notepad) Read(_ vfile.Call, p []byte, off int64) (int, error) {
	return copy(p, n.text[off:]), nil
}

func (n *notepad) WriteAt(_ vfile.Call, p []byte, off int64) error {
	n.text = append(n.text[:off], p...)
	return nil
}

// routed returns a router over a control tree, and a function that looks up a path from the root.
func (x *fixture) routed(tree vfile.Tree) (*router, func(path ...string) fuse.InHeader) {
	r := &router{fileSystem: x.fileSystem, control: newControlFS(x.fileSystem, tree)}
	return r, func(path ...string) fuse.InHeader {
		entry := fuse.EntryOut{NodeId: root}
		for _, name := range path {
			x.ok(r.Lookup(nil, new(x.header(1, entry.NodeId)), name, &entry))
		}
		return x.header(1, entry.NodeId)
	}
}

func TestControlFilesAndDatasetsTakeTheSameCalls(t *testing.T) {
	x, pad := newFixture(t, locks.NewLocalTable()), new(notepad)
	x.file("f", "")
	r, walk := x.routed(pad)
	for _, header := range []fuse.InHeader{walk(ctl.Dir, "pad"), walk("f")} {
		var file fuse.OpenOut
		x.ok(r.Open(nil, &fuse.OpenIn{InHeader: header, Flags: unix.O_RDWR}, &file))
		_, status := r.Write(nil, &fuse.WriteIn{InHeader: header, Fh: file.Fh}, []byte("some text"))
		x.ok(status)
		cut := fuse.SetAttrInCommon{InHeader: header, Valid: fuse.FATTR_SIZE | fuse.FATTR_FH, Fh: file.Fh, Size: 4}
		x.ok(r.SetAttr(nil, &fuse.SetAttrIn{SetAttrInCommon: cut}, new(fuse.AttrOut)))
		buffer := make([]byte, 20)
		result, status := r.Read(nil, &fuse.ReadIn{InHeader: header, Fh: file.Fh, Size: 20}, buffer)
		x.ok(status)
		assert.Equal(t, "some", string(buffer[:result.Size()]))

		var attr fuse.AttrOut
		var statx fuse.StatxOut
		x.ok(r.GetAttr(nil, &fuse.GetAttrIn{InHeader: header}, &attr))
		x.ok(r.Statx(nil, &fuse.StatxIn{InHeader: header}, &statx))
		assert.Equal(t, []uint64{4, 4}, []uint64{attr.Size, statx.Size})
		_, status = r.GetXAttr(nil, &header, "user.absent", nil)
		assert.Equal(t, fuse.ENODATA, status)
		x.ok(r.Fsync(nil, &fuse.FsyncIn{InHeader: header, Fh: file.Fh}))
		x.ok(r.Flush(nil, &fuse.FlushIn{InHeader: header, Fh: file.Fh}))
		r.Release(nil, &fuse.ReleaseIn{InHeader: header, Fh: file.Fh})
		r.Forget(header.NodeId, 1)
	}
	assert.Equal(t, &notepad{text: []byte("some"), flushes: 1, closes: 1}, pad)
	assert.Equal(t, "some", x.stored("f"))
}

func TestControlDirectoryCanBeReadButNotChanged(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	r, walk := x.routed(new(notepad))
	header := walk(ctl.Dir)
	var dir fuse.OpenOut
	x.ok(r.OpenDir(nil, &fuse.OpenIn{InHeader: header}, &dir))
	listing := make([]byte, 4096)
	x.ok(r.ReadDir(nil, &fuse.ReadIn{InHeader: header, Fh: dir.Fh}, fuse.NewDirEntryList(listing, 0)))
	assert.Contains(t, string(listing), "pad")
	r.ReleaseDir(&fuse.ReleaseIn{InHeader: header, Fh: dir.Fh})
	target, status := r.Readlink(nil, new(walk(ctl.Dir, "link")))
	x.ok(status)
	assert.Equal(t, "pad", string(target))

	assert.Equal(t, fuse.ENOENT, r.Lookup(nil, &header, "absent", new(fuse.EntryOut)))
	assert.Equal(t, fuse.EPERM, r.Unlink(nil, &header, "pad"))
	assert.Equal(t, fuse.EPERM, r.Create(nil, &fuse.CreateIn{InHeader: header}, "new", new(fuse.CreateOut)))
	assert.Equal(t, fuse.EPERM, r.Fallocate(nil, &fuse.FallocateIn{InHeader: walk(ctl.Dir, "pad")}))
}

func TestControlFilesCountTheDescriptorsThatTheyKeep(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	x.descriptors = newDescriptorShares(16, x.Log) // 8 are shared, and a user may have 6
	r, walk := x.routed(new(notepad))
	header := walk(ctl.Dir, "pad")
	var file fuse.OpenOut
	for range 3 {
		x.ok(r.Open(nil, &fuse.OpenIn{InHeader: header}, &file))
	}
	assert.Equal(t, fuse.Status(unix.EMFILE), r.Open(nil, &fuse.OpenIn{InHeader: header}, new(fuse.OpenOut)))
	r.Release(nil, &fuse.ReleaseIn{InHeader: header, Fh: file.Fh})
	x.ok(r.Open(nil, &fuse.OpenIn{InHeader: header}, &file))
}
