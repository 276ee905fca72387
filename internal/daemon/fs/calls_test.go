package fs

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

// These tests make the ordinary calls as the kernel would, and look at the backing directory.

const root = fuse.FUSE_ROOT_ID

func (x *fixture) ok(status fuse.Status) {
	x.t.Helper()
	require.Equal(x.t, fuse.OK, status)
}

func (x *fixture) path(name string) string { return filepath.Join(x.backing, name) }

// stored returns a file of the backing directory, or "absent".
func (x *fixture) stored(name string) string {
	data, err := os.ReadFile(x.path(name))
	if os.IsNotExist(err) {
		return "absent"
	}
	require.NoError(x.t, err)
	return string(data)
}

func (x *fixture) lookup(dir uint64, name string) (node uint64, status fuse.Status) {
	var entry fuse.EntryOut
	status = x.Lookup(nil, new(x.header(0, dir)), name, &entry)
	return entry.NodeId, status
}

func (x *fixture) tryOpen(thread int, node uint64, flags int) (fh uint64, status fuse.Status) {
	var out fuse.OpenOut
	status = x.Open(nil, &fuse.OpenIn{InHeader: x.header(thread, node), Flags: uint32(flags)}, &out)
	return out.Fh, status
}

// appending is the offset of a write with O_APPEND.
const appending = -1

func (x *fixture) write(thread int, fh uint64, offset int, data string) fuse.Status {
	in := &fuse.WriteIn{InHeader: x.header(thread, 0), Fh: fh, Offset: uint64(max(offset, 0))}
	if offset == appending {
		in.Flags = unix.O_APPEND
	}
	_, status := x.Write(nil, in, []byte(data))
	return status
}

func (x *fixture) read(fh uint64) string {
	buffer := make([]byte, 100)
	result, status := x.Read(nil, &fuse.ReadIn{Fh: fh, Size: uint32(len(buffer))}, buffer)
	x.ok(status)
	return string(buffer[:result.Size()])
}

// retried makes a call again if it asks for that, as the kernel does after a second walk.
func retried(call func() fuse.Status) fuse.Status {
	if status := call(); status != fuse.Status(unix.ESTALE) {
		return status
	}
	return call()
}

func (x *fixture) unlink(thread int, name string) fuse.Status {
	return x.Unlink(nil, new(x.header(thread, root)), name)
}

func (x *fixture) setAttr(node uint64, attrs fuse.SetAttrInCommon) fuse.Attr {
	attrs.InHeader = x.header(0, node)
	var out fuse.AttrOut
	x.ok(x.SetAttr(nil, &fuse.SetAttrIn{SetAttrInCommon: attrs}, &out))
	return out.Attr
}

func (x *fixture) listed(thread int, dir uint64) (names []string) {
	var out fuse.OpenOut
	x.ok(x.OpenDir(nil, &fuse.OpenIn{InHeader: x.header(thread, dir)}, &out))
	defer x.ReleaseDir(&fuse.ReleaseIn{Fh: out.Fh})
	require.NoError(x.t, x.list(x.listings.get(out.Fh), &fuse.ReadIn{InHeader: x.header(thread, dir)}, func(e fuse.DirEntry) bool {
		if e.Name != "." && e.Name != ".." {
			names = append(names, strings.Clone(e.Name))
		}
		return true
	}))
	return names
}

func TestDataReachesTheBackingFile(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	created, status := x.create(1, "f", unix.O_RDWR)
	x.ok(status)
	fh := created.Fh
	assert.Equal(t, []string{"f"}, x.held())
	x.ok(x.write(1, fh, 0, "one"))
	x.ok(x.write(1, fh, appending, " two"))
	x.ok(x.write(1, fh, 0, "O"))
	assert.Equal(t, "One two", x.read(fh))

	source := x.open(1, x.file("source", " three"), unix.O_RDONLY)
	copied, status := x.CopyFileRange(nil, &fuse.CopyFileRangeIn{FhIn: source, FhOut: fh, OffOut: 7, Len: 100})
	x.ok(status)
	assert.EqualValues(t, 6, copied)
	x.close(source)

	x.ok(x.Fallocate(nil, &fuse.FallocateIn{Fh: fh, Length: 20}))
	var end fuse.LseekOut
	x.ok(x.Lseek(nil, &fuse.LseekIn{Fh: fh, Whence: unix.SEEK_END}, &end))
	assert.EqualValues(t, 20, end.Offset)
	x.setAttr(created.NodeId, fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE | fuse.FATTR_FH, Fh: fh, Size: 13})
	x.ok(x.Fsync(nil, &fuse.FsyncIn{Fh: fh}))
	x.ok(x.Flush(nil, &fuse.FlushIn{Fh: fh}))
	x.close(fh)
	assert.Equal(t, "One two three", x.stored("f"))
	assert.Equal(t, fuse.EBADF, x.write(1, fh, 0, "closed"))

	x.setAttr(created.NodeId, fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE, Size: 3})
	assert.Equal(t, "One", x.stored("f"))
}

func TestAttributesReachTheBackingFile(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	node := x.file("f", "data")
	x.setAttr(node, fuse.SetAttrInCommon{
		Valid: fuse.FATTR_MODE | fuse.FATTR_GID | fuse.FATTR_MTIME, Mode: 0o2750, Mtime: 1e9, Owner: fuse.Owner{Gid: uint32(os.Getegid())},
	})
	var got fuse.StatxOut
	x.ok(x.Statx(nil, &fuse.StatxIn{InHeader: x.header(0, node)}, &got))
	assert.EqualValues(t, unix.S_IFREG|0o2750, got.Mode)
	info, err := os.Stat(x.path("f"))
	require.NoError(t, err)
	assert.Equal(t, time.Unix(1e9, 0), info.ModTime())
	assert.EqualValues(t, 0o750, x.setAttr(node, fuse.SetAttrInCommon{}).Mode&0o7777, "a write clears the set-id bits")

	header, value := x.header(0, node), make([]byte, 100)
	x.ok(x.SetXAttr(nil, &fuse.SetXAttrIn{InHeader: header}, "user.k", []byte("v")))
	size, status := x.GetXAttr(nil, &header, "user.k", value)
	x.ok(status)
	assert.Equal(t, "v", string(value[:size]))
	size, status = x.ListXAttr(nil, &header, value)
	x.ok(status)
	assert.Contains(t, string(value[:size]), "user.k\x00")
	x.ok(x.RemoveXAttr(nil, &header, "user.k"))
	_, status = x.GetXAttr(nil, &header, "user.k", value)
	assert.Equal(t, fuse.ENODATA, status)
	_, status = x.GetXAttr(nil, new(x.header(0, root)), accessACL, value)
	assert.Equal(t, fuse.ENODATA, status)

	var space fuse.StatfsOut
	x.ok(x.StatFs(nil, &header, &space))
	assert.Positive(t, space.Bsize)
}

func TestNamesAreMadeMovedAndRemoved(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	file := x.file("f", "data")
	var dir, symlink, other fuse.EntryOut
	x.ok(x.Mkdir(nil, &fuse.MkdirIn{InHeader: x.header(1, root), Mode: 0o777, Umask: 0o027}, "d", &dir))
	assert.EqualValues(t, unix.S_IFDIR|0o750, dir.Mode)
	x.ok(x.Symlink(nil, new(x.header(1, dir.NodeId)), "../f", "soft", &symlink))
	x.ok(x.Mknod(nil, &fuse.MknodIn{InHeader: x.header(1, dir.NodeId), Mode: unix.S_IFIFO | 0o600}, "fifo", &other))
	x.ok(retried(func() fuse.Status {
		return x.Link(nil, &fuse.LinkIn{InHeader: x.header(1, dir.NodeId), Oldnodeid: file}, "hard", &other)
	}))
	assert.Equal(t, file, other.NodeId)
	x.ok(retried(func() fuse.Status { return x.rename(1, "d", "e") }))

	assert.ElementsMatch(t, []string{"e", "f"}, x.listed(1, root), "the daemon's own directory is hidden")
	assert.ElementsMatch(t, []string{"soft", "fifo", "hard"}, x.listed(1, dir.NodeId))
	assert.Equal(t, "data", x.stored("e/soft"))
	_, status := x.lookup(root, ".dsfs")
	assert.Equal(t, fuse.ENOENT, status)

	assert.Equal(t, fuse.Status(unix.ENOTEMPTY), x.Rmdir(nil, new(x.header(1, root)), "e"))
	for _, name := range []string{"soft", "fifo", "hard"} {
		x.ok(x.Unlink(nil, new(x.header(1, dir.NodeId)), name))
	}
	target, status := x.Readlink(nil, new(x.header(1, symlink.NodeId)))
	x.ok(status)
	assert.Equal(t, "../f", string(target), "a walk that found the link before its removal goes on")
	x.ok(x.Rmdir(nil, new(x.header(1, root)), "e"))
	assert.Equal(t, []string{"f"}, x.listed(1, root))
}

func TestListingWithAttributesGivesNodes(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	x.file("looked up", "")
	require.NoError(t, os.WriteFile(x.path("listed"), nil, 0o644))
	var dir fuse.OpenOut
	x.ok(x.OpenDir(nil, &fuse.OpenIn{InHeader: x.header(1, root)}, &dir))
	defer x.ReleaseDir(&fuse.ReleaseIn{Fh: dir.Fh})
	x.ok(x.FsyncDir(nil, &fuse.FsyncIn{Fh: dir.Fh}))
	x.fileLookedUp.Store(new(time.Now().Add(time.Hour)))
	x.ok(x.ReadDirPlus(nil, &fuse.ReadIn{InHeader: x.header(1, root), Fh: dir.Fh}, fuse.NewDirEntryList(make([]byte, 4096), 0)))
	st, err := x.Store.Stat("listed")
	require.NoError(t, err)
	node := x.nodes.find(&st)
	require.NotNil(t, node)
	x.Forget(node.id, 1)
	assert.Nil(t, x.nodes.find(&st))
}

func TestTemporaryFileIsPublishedAtOnce(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	x.file("f", "old")
	user := store.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	var temp fuse.CreateOut
	x.ok(x.Tmpfile(nil, &fuse.CreateIn{InHeader: x.header(1, root), Flags: unix.O_RDWR, Mode: 0o644}, &temp))
	x.ok(x.write(1, temp.Fh, 0, "new"))
	assert.Empty(t, x.held())
	require.ErrorIs(t, x.server.Publish(user, ctl.Publish{Inode: temp.Ino, Name: "f"}, func() error { return unix.ESTALE }), unix.ESTALE)
	assert.Equal(t, "old", x.stored("f"))
	require.NoError(t, x.server.Publish(user, ctl.Publish{Inode: temp.Ino, Name: "f"}, func() error { return nil }))
	assert.Equal(t, "new", x.stored("f"))
	x.close(temp.Fh)
	assert.ErrorIs(t, x.server.Publish(user, ctl.Publish{Inode: temp.Ino, Name: "g"}, nil), unix.EBADF)
}

func TestOnlyTheIoctlsOfChattrArePassedOn(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	node := x.file("f", "")
	file, err := os.Open(x.path("f"))
	require.NoError(t, err)
	defer file.Close()
	want, wantErr := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)

	ioctl := func(command uint32) (uint32, fuse.Status) {
		output := make([]byte, 4)
		status := x.Ioctl(nil, &fuse.IoctlIn{InHeader: x.header(1, node), Cmd: command}, nil, new(fuse.IoctlOut), output)
		return binary.NativeEndian.Uint32(output), status
	}
	flags, status := ioctl(unix.FS_IOC_GETFLAGS)
	assert.Equal(t, fuse.ToStatus(wantErr), status)
	assert.Equal(t, want, flags)
	_, status = ioctl(unix.FICLONE)
	assert.Equal(t, fuse.Status(unix.ENOTTY), status)
}

func TestSyncfsIsAnswered(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	out := make([]byte, 512)
	length, _ := x.kernel.handler.Handle(&fusedev.Header{Opcode: fusedev.OpSyncfs, Unique: 7}, nil, out)
	var reply fuse.OutHeader
	_, err := binary.Decode(out[:length], binary.NativeEndian, &reply)
	require.NoError(t, err)
	assert.Equal(t, fuse.OutHeader{Length: uint32(length), Unique: 7}, reply)
}
