package fs

import (
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/handover/handovertest"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
)

// A bench is a filesystem that is sent requests as bytes, with no kernel.
type bench struct {
	kernel  fakeKernel
	backing string
	memory  *handover.Memory
	clients atomic.Uint64
}

func newBench(b *testing.B, memory *handover.Memory) *bench {
	b.Helper()
	x := &bench{backing: b.TempDir(), memory: memory}
	backing, err := store.Open(x.backing, store.Options{})
	require.NoError(b, err)
	b.Cleanup(backing.Close)
	log := slog.New(slog.DiscardHandler)
	service := locks.New(locks.Options{Table: locks.NewLocalTable(), Log: log, Memory: memory})
	server, err := New(&x.kernel, 0, Options{Store: backing, Locks: service, Log: log, Memory: memory})
	require.NoError(b, err)
	service.Attach(server)
	server.Attach(nil)
	require.NoError(b, server.Serve(func() {}))
	return x
}

// A benchClient is a real thread with a file of its own.
type benchClient struct {
	*bench
	b      *testing.B
	header fuse.InHeader
	name   string
	out    [512]byte
}

func (x *bench) client(b *testing.B) *benchClient {
	b.Helper()
	number := x.clients.Add(1)
	c := &benchClient{bench: x, b: b, name: fmt.Sprint("file", number)}
	c.header.Unique, c.header.Pid = number<<40, uint32(unix.Gettid())
	if err := os.WriteFile(x.backing+"/"+c.name, nil, 0o644); err != nil {
		b.Error(err)
	}
	return c
}

// call keeps a record of the request while it is handled, as fusedev does. It returns the reply's body.
func (c *benchClient) call(opcode uint32, node uint64, in []byte) unsafe.Pointer {
	c.header.Unique += 2
	c.header.Opcode, c.header.NodeId, c.header.Length = opcode, node, uint32(len(in))
	*(*fuse.InHeader)(unsafe.Pointer(&in[0])) = c.header
	var record handover.Record
	c.memory.Commit(handover.PutBytes(&record, "rqst", in))
	c.kernel.handler.Handle(fusedev.HeaderOf(in), in, c.out[:])
	c.memory.Delete(&record)
	if status := (*fuse.OutHeader)(unsafe.Pointer(&c.out)).Status; status != 0 {
		c.b.Errorf("request %d: %v", opcode, unix.Errno(-status))
	}
	return unsafe.Pointer(&c.out[unsafe.Sizeof(fuse.OutHeader{})])
}

func (c *benchClient) lookUp() (node uint64) {
	in := append(make([]byte, unsafe.Sizeof(c.header), 64), c.name+"\x00"...)
	return (*fuse.EntryOut)(c.call(fusedev.OpLookup, fuse.FUSE_ROOT_ID, in)).NodeId
}

func (c *benchClient) openAndClose(node uint64) {
	opened := (*fuse.OpenOut)(c.call(opOpen, node, make([]byte, unsafe.Sizeof(fuse.OpenIn{}))))
	release := &fuse.ReleaseIn{Fh: opened.Fh}
	c.call(fusedev.OpRelease, node, unsafe.Slice((*byte)(unsafe.Pointer(release)), unsafe.Sizeof(*release)))
}

func mutexWait() float64 {
	sample := []metrics.Sample{{Name: "/sync/mutex/wait/total:seconds"}}
	metrics.Read(sample)
	return sample[0].Value.Float64()
}

// BenchmarkRequestPath has a client for each processor look up, open and close its own
// file. Give it -cpu 1,2,4 to see how it scales, and -mutexprofile to see why.
func BenchmarkRequestPath(b *testing.B) {
	x, waited := newBench(b, handovertest.New(b)), mutexWait()
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for c := x.client(b); pb.Next(); {
			c.openAndClose(c.lookUp())
		}
	})
	b.ReportMetric((mutexWait()-waited)*1e9/float64(b.N), "mutex-wait-ns/op")
}

// BenchmarkRecords is the daemon's part of an open and a close, beside the same with no
// records for a successor. A program also waits for the kernel, so it sees a smaller ratio.
func BenchmarkRecords(b *testing.B) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const opens = 50
	timed := func(memory *handover.Memory) func() time.Duration {
		c := newBench(b, memory).client(b)
		node := c.lookUp()
		return func() time.Duration {
			start := time.Now()
			for range opens {
				c.openAndClose(node)
			}
			return time.Since(start) / opens
		}
	}
	with, without := timed(handovertest.New(b)), timed(nil)
	ours, theirs := time.Hour, time.Hour
	for b.Loop() {
		for range 40 { // noise only adds time, so the least counts
			ours, theirs = min(ours, with()), min(theirs, without())
		}
	}
	b.ReportMetric(float64(ours), "ns/op")
	b.ReportMetric(float64(theirs), "peer-ns/op")
	b.ReportMetric(float64(ours)/float64(theirs), "x-peer")
}
