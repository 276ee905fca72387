package fs

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// fakeKernel lets a test make the requests itself, with no mount and no root.
type fakeKernel struct{ handler fusedev.Handler }

func (k *fakeKernel) Serve(h fusedev.Handler) error            { k.handler = h; return nil }
func (*fakeKernel) Yield()                                     {}
func (*fakeKernel) AfterReply(chore func())                    { chore() }
func (*fakeKernel) Idle() bool                                 { return false }
func (*fakeKernel) Settle(func(*fusedev.Header) time.Duration) {}
func (*fakeKernel) ExpireAttributes(uint64)                    {}
func (*fakeKernel) ExpireContent(uint64)                       {}
func (*fakeKernel) ExpireEntry(uint64, string)                 {}
func (*fakeKernel) OpenBacking(int) (int32, error)             { return 0, unix.EPERM }
func (*fakeKernel) KeepBackings(map[int32]bool) error          { return nil }
func (*fakeKernel) Waiting(uint64) func()                      { return func() {} }
func (*fakeKernel) Note(uint64) *handover.Record               { return nil }
func (*fakeKernel) AdoptNote(uint64, handover.Record) bool     { return false }
func (*fakeKernel) CloseBacking(int32)                         {}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A fixture is a filesystem over an empty directory.
type fixture struct {
	*fileSystem
	t       *testing.T
	server  *Server
	kernel  fakeKernel
	backing string
	table   locks.Table
	log     lockedBuffer
	unique  atomic.Uint64
}

func newFixture(t *testing.T, table locks.Table) *fixture {
	t.Helper()
	x := &fixture{t: t, backing: t.TempDir(), table: table}
	store, err := store.Open(x.backing, store.Options{})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	log := slog.New(slog.NewTextHandler(&x.log, nil))
	service := locks.New(locks.Options{Table: table, Log: log, MaySee: func(vfile.Caller) func(string) bool { return nil }})
	x.server, err = New(&x.kernel, 0, Options{Store: store, Locks: service, Log: log})
	require.NoError(t, err)
	service.Attach(x.server)
	x.fileSystem = x.server.files
	// The callers are made up, and are always taken to be on their way back.
	x.retries.Observe, x.rewrites.kept.Observe = mayReturn, mayReturn
	x.server.Attach(nil)
	require.NoError(t, x.server.Serve(func() {}))
	t.Cleanup(func() { assert.Empty(t, x.held(), "a hold is left") })
	return x
}

// firstTID is above any that Linux gives out.
const firstTID = 1 << 23

// header starts a request by a thread about a node.
func (x *fixture) header(thread int, node uint64) fuse.InHeader {
	owner := fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	return fuse.InHeader{Unique: x.unique.Add(1), NodeId: node, Caller: fuse.Caller{Owner: owner, Pid: uint32(firstTID + thread)}}
}

// file makes a file in the root, and returns its node.
func (x *fixture) file(name, content string) uint64 {
	require.NoError(x.t, os.WriteFile(filepath.Join(x.backing, name), []byte(content), 0o644))
	var entry fuse.EntryOut
	require.Equal(x.t, fuse.OK, x.Lookup(nil, new(x.header(0, fuse.FUSE_ROOT_ID)), name, &entry))
	return entry.NodeId
}

func (x *fixture) open(thread int, node uint64, flags int) (fh uint64) {
	var out fuse.OpenOut
	require.Equal(x.t, fuse.OK, x.Open(nil, &fuse.OpenIn{InHeader: x.header(thread, node), Flags: uint32(flags)}, &out))
	return out.Fh
}

func (x *fixture) create(thread int, name string, flags int) (fuse.CreateOut, fuse.Status) {
	var out fuse.CreateOut
	in := &fuse.CreateIn{InHeader: x.header(thread, fuse.FUSE_ROOT_ID), Flags: uint32(flags | unix.O_CREAT), Mode: 0o644}
	return out, x.Create(nil, in, name, &out)
}

func (x *fixture) close(fh uint64) { x.Release(nil, &fuse.ReleaseIn{Fh: fh}) }

func (x *fixture) rename(thread int, from, to string) fuse.Status {
	return x.Rename(nil, &fuse.RenameIn{InHeader: x.header(thread, fuse.FUSE_ROOT_ID), Newdir: fuse.FUSE_ROOT_ID}, from, to)
}

// held returns the names that are held or wanted.
func (x *fixture) held() (names []string) {
	for _, row := range x.table.Manager().Snapshot().Rows {
		names = append(names, row.RName)
	}
	return names
}

// The opcodes of the requests that tests send as bytes.
const opGetattr, opOpen = 3, 14

// send passes a request through the decoder, as the kernel would. It returns the
// reply's status, or else the wait that must come before it is sent again.
func send[In fuse.OpenIn | fuse.GetAttrIn](x *fixture, opcode uint32, in *In) (status fuse.Status, wait func()) {
	raw, header := unsafe.Slice((*byte)(unsafe.Pointer(in)), unsafe.Sizeof(*in)), (*fusedev.Header)(unsafe.Pointer(in))
	header.Opcode, header.Length = opcode, uint32(len(raw))
	out := make([]byte, 512)
	_, wait = x.kernel.handler.Handle(header, raw, out)
	return fuse.Status(-(*fuse.OutHeader)(unsafe.Pointer(&out[0])).Status), wait
}
