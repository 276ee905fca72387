package fs

import (
	"encoding/binary"
	"fmt"
	iofs "io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/vfile"
)

// notingKernel is a fakeKernel that keeps the notes of requests.
type notingKernel struct {
	fakeKernel
	mu    sync.Mutex
	notes map[uint64]*handover.Record
}

func (k *notingKernel) Note(unique uint64) *handover.Record {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.notes[unique] == nil {
		k.notes[unique] = new(handover.Record)
	}
	return k.notes[unique]
}

func (k *notingKernel) AdoptNote(unique uint64, note handover.Record) bool {
	*k.Note(unique) = note
	return true
}

// A mortal is a mount whose daemon dies at one step of its records, and is then taken over.
type mortal struct {
	t       *testing.T
	backing string
	store   *store.Store
	memory  *handover.Memory
	kernel  *notingKernel
	table   locks.Table
	unique  uint64
	// stepsLeft counts down to the death, and died then yields what the successor finds.
	stepsLeft int
	died      chan *handover.Memory
	diedIn    string
}

// oneFile is a .ctl/ with a single file, which reads as the number of its open.
type oneFile struct{}

func (oneFile) Stat(_ vfile.Caller, path []string) (vfile.Info, error) {
	if len(path) == 0 {
		return vfile.Info{Mode: iofs.ModeDir | 0o555}, nil
	}
	return vfile.Info{Mode: 0o444}, nil
}

func (oneFile) List(vfile.Caller, []string) ([]vfile.Info, error) { return nil, nil }

func (oneFile) Open(call vfile.Call, _ []string, _ int) (vfile.File, error) {
	return vfile.Snapshot(fmt.Sprint(vfile.SlotOf(call).ID())), nil
}

func (x *mortal) start(left *fusedev.Inheritance) {
	log := slog.New(slog.DiscardHandler)
	x.kernel, x.table = &notingKernel{notes: map[uint64]*handover.Record{}}, locks.NewLocalTable()
	service := locks.New(locks.Options{Table: x.table, Log: log, Memory: x.memory, MaySee: func(vfile.Caller) func(string) bool { return nil }})
	server, err := New(x.kernel, 0, Options{Store: x.store, Locks: service, Log: log, Memory: x.memory, NoPassthrough: true})
	require.NoError(x.t, err)
	service.Attach(server)
	server.Attach(oneFile{})
	server.files.retries.Observe, server.files.rewrites.kept.Observe = mayReturn, mayReturn
	require.NoError(x.t, server.Serve(func() {}))
	if left != nil {
		x.inheritFiles()
		require.NoError(x.t, service.Inherit())
		require.NoError(x.t, server.Resume(*left, func() error { return nil }))
		assert.Empty(x.t, x.memory.Unloaded())
	}
}

// inheritFiles leaves the dead daemon's datasets open as its keeper would.
func (x *mortal) inheritFiles() {
	links, _ := filepath.Glob("/proc/self/fd/*") // the pattern is valid
	for _, link := range links {
		name, _ := os.Readlink(link) // the listing's own has been closed
		if info, err := os.Stat(link); err == nil && info.Mode().IsRegular() && strings.HasPrefix(name, x.backing+"/d/") {
			fd, _ := strconv.Atoi(filepath.Base(link))
			_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0)
			require.NoError(x.t, err)
		}
	}
	require.NoError(x.t, x.memory.InheritDescriptors())
}

func encodeRequest(t *testing.T, h fusedev.Header, fixed []byte, names ...string) []byte {
	t.Helper()
	body := slices.Clone(fixed[min(len(fixed), int(unsafe.Sizeof(h))):])
	for _, name := range names {
		body = append(append(body, name...), 0)
	}
	h.Length = uint32(int(unsafe.Sizeof(h)) + len(body))
	raw, err := binary.Append(nil, binary.NativeEndian, h)
	require.NoError(t, err)
	return append(raw, body...)
}

func bytesOf[In fuse.InitIn | fuse.CreateIn | fuse.OpenIn | fuse.WriteIn | fuse.ReadIn | fuse.ReleaseIn | fuse.RenameIn | fuse.LinkIn | fuse.MkdirIn | fuse.GetAttrIn](in In) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&in)), unsafe.Sizeof(in))
}

// call makes a request, again if the daemon dies in it, and returns the status and the body of its one answer.
func (x *mortal) call(thread int, opcode uint32, node uint64, fixed []byte, names ...string) (fuse.Status, []byte) {
	x.unique += 2
	h := fusedev.Header{Opcode: opcode, Unique: x.unique, Node: node, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), TID: uint32(firstTID + thread)}
	for {
		in, out, answered, handler := encodeRequest(x.t, h, fixed, names...), make([]byte, 8192), make(chan int), x.kernel.handler
		go func() {
			n, wait := handler.Handle(fusedev.HeaderOf(in), in, out)
			if wait != nil {
				wait()
				n, _ = handler.Handle(fusedev.HeaderOf(in), in, out)
			}
			answered <- n
		}()
		select {
		case n := <-answered:
			step := x.memory.OnStep
			x.memory.OnStep = nil // the kernel has the answer, so a death now would be one before the next request
			handler.Answered(&h)
			x.memory.Delete(x.kernel.Note(h.Unique))
			x.memory.OnStep = step
			return fuse.Status(-(*fuse.OutHeader)(unsafe.Pointer(&out[0])).Status), out[unsafe.Sizeof(fuse.OutHeader{}):n]
		case x.memory = <-x.died:
			x.start(&fusedev.Inheritance{Init: initRequest(x.t), Unanswered: []fusedev.Header{h}})
		case <-time.After(time.Minute):
			require.FailNow(x.t, "no answer", "opcode %d", opcode)
		}
	}
}

func initRequest(t *testing.T) []byte {
	t.Helper()
	return encodeRequest(t, fusedev.Header{Opcode: fusedev.OpInit}, bytesOf(fuse.InitIn{Major: 7, Minor: 38}))
}

func (x *mortal) ok(thread int, opcode uint32, node uint64, fixed []byte, names ...string) []byte {
	x.t.Helper()
	status, body := x.call(thread, opcode, node, fixed, names...)
	require.Equal(x.t, fuse.OK, status, "opcode %d %v, after a death in %s; table: %+v", opcode, names, x.diedIn, x.table.Manager().Snapshot().Rows)
	return body
}

// play makes one request of each kind that keeps a record or cannot be repeated.
func (x *mortal) play() {
	const root, mkdir, unlink, link, write, opendir, releasedir, create, rename = fuse.FUSE_ROOT_ID, 9, 10, 13, 16, 27, 29, 35, 45
	first := binary.NativeEndian.Uint64
	fhOf := func(created []byte) uint64 { return first(created[unsafe.Sizeof(fuse.EntryOut{}):]) }
	release := func(node, fh uint64) { x.ok(0, fusedev.OpRelease, node, bytesOf(fuse.ReleaseIn{Fh: fh})) }

	dir := first(x.ok(1, mkdir, root, bytesOf(fuse.MkdirIn{Mode: 0o755}), "d"))
	listing := first(x.ok(1, opendir, dir, bytesOf(fuse.OpenIn{})))
	created := x.ok(1, create, dir, bytesOf(fuse.CreateIn{Flags: unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_APPEND, Mode: 0o644}), "a")
	file, fh := first(created), fhOf(created)
	for _, text := range []string{"one", "two"} {
		x.ok(1, write, file, append(bytesOf(fuse.WriteIn{Fh: fh, Size: 3, Flags: unix.O_APPEND}), text...))
	}
	control := first(x.ok(1, fusedev.OpLookup, first(x.ok(1, fusedev.OpLookup, root, nil, ".ctl")), nil, "file"))
	controlFH := first(x.ok(1, opOpen, control, bytesOf(fuse.OpenIn{})))

	// This rename must wait for the writer, so it keeps its place in a pending retry.
	moving := bytesOf(fuse.RenameIn{Newdir: root})
	status, _ := x.call(2, rename, dir, moving, "a", "b")
	require.Equal(x.t, fuse.Status(unix.ESTALE), status)
	release(file, fh)
	x.ok(2, opGetattr, dir, bytesOf(fuse.GetAttrIn{}))
	x.ok(2, fusedev.OpLookup, dir, nil, "a")
	x.ok(2, rename, dir, moving, "a", "b")

	x.ok(2, fusedev.OpLookup, root, nil, "b")
	x.ok(2, link, dir, bytesOf(fuse.LinkIn{Oldnodeid: first(x.ok(2, fusedev.OpLookup, root, nil, "b"))}), "c")
	x.ok(2, unlink, root, nil, "b")
	assert.Equal(x.t, fmt.Sprint(controlFH), string(x.ok(1, fusedev.OpRead, control, bytesOf(fuse.ReadIn{Fh: controlFH, Size: 99}))))
	release(control, controlFH)
	x.ok(0, releasedir, dir, bytesOf(fuse.ReleaseIn{Fh: listing}))
}

func TestEachRequestTakesEffectOnceWhereverTheDaemonDies(t *testing.T) {
	for step := 1; ; step++ {
		backing := t.TempDir()
		s, err := store.Open(backing, store.Options{})
		require.NoError(t, err)
		m := handovertest.New(t)
		x := &mortal{t: t, backing: backing, store: s, memory: m, stepsLeft: step, died: make(chan *handover.Memory)}
		x.start(nil)
		in := initRequest(t)
		x.kernel.handler.Handle(fusedev.HeaderOf(in), in, make([]byte, 512))
		m.OnStep = func() {
			x.stepsLeft--
			if x.stepsLeft == 0 {
				x.diedIn = string(debug.Stack())
				x.died <- handovertest.Successor(t, m)
				select {}
			}
		}
		x.play()

		content, err := os.ReadFile(filepath.Join(backing, "d/c"))
		require.NoError(t, err, "step %d", step)
		assert.Equal(t, "onetwo", string(content), "step %d", step)
		assert.NoFileExists(t, filepath.Join(backing, "b"))
		assert.NoFileExists(t, filepath.Join(backing, "d/a"))
		assert.Empty(t, x.table.Manager().Snapshot().Rows, "step %d", step)
		s.Close()
		if x.stepsLeft > 0 || t.Failed() {
			assert.Greater(t, step, 50)
			return
		}
	}
}
