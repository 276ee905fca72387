package fusedev

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// patience is far longer than anything here takes, even on a loaded machine.
const patience = time.Minute

// A fakeDevice is the kernel's end of a Conn. Like /dev/fuse, it carries whole messages.
type fakeDevice struct {
	*Conn
	t      *testing.T
	kernel int
	ended  chan error
}

// handlerFunc answers each request with its number, unless the function says to wait.
type handlerFunc func(h *Header, in []byte) (wait func())

func (f handlerFunc) Handle(h *Header, in, out []byte) (int, func()) {
	native.PutUint64(out, h.Unique)
	return 8, f(h, in)
}

// Opener takes every file to be the first thread's.
func (handlerFunc) Closing([]byte) (uint32, bool) { return 1, false }

func (handlerFunc) Answered(*Header) {}
func (handlerFunc) CaughtUp()        {}

func (handlerFunc) Settles(h *Header) bool { return h.Opcode == OpRelease || h.Opcode == OpRead }

func newFakeDevice(t *testing.T) *fakeDevice {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetsockoptTimeval(pair[1], unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(patience)))))
	conn, err := newConn(pair[0], nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		conn.Close()
		_ = unix.Close(pair[1])
	})
	return &fakeDevice{Conn: conn, t: t, kernel: pair[1], ended: make(chan error, 1)}
}

func (d *fakeDevice) serve(handler handlerFunc) { go func() { d.ended <- d.Serve(handler) }() }

func (d *fakeDevice) send(opcode uint32, unique uint64, bodySize int) {
	d.sendFrom(0, opcode, unique, bodySize)
}

func (d *fakeDevice) sendFrom(thread, opcode uint32, unique uint64, bodySize int) {
	message, err := binary.Append(nil, native, Header{Length: uint32(headerSize + bodySize), Opcode: opcode, Unique: unique, TID: thread})
	require.NoError(d.t, err)
	_, err = unix.Write(d.kernel, append(message, make([]byte, bodySize)...))
	require.NoError(d.t, err)
}

func (d *fakeDevice) receive() []byte {
	message := make([]byte, 512)
	n, err := unix.Read(d.kernel, message)
	for err == unix.EINTR {
		n, err = unix.Read(d.kernel, message)
	}
	require.NoError(d.t, err)
	return message[:n]
}

func (d *fakeDevice) answered() uint64 { return native.Uint64(d.receive()) }

func await[T comparable](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		require.FailNow(t, "still waiting")
	}
	return value
}

const opGetattr = 3

func TestRequestsOfAnySizeAreAnsweredUntilTheClose(t *testing.T) {
	d, sizes := newFakeDevice(t), make(chan int, 1)
	d.serve(func(_ *Header, in []byte) func() {
		d.AfterReply(func() { sizes <- len(in) - headerSize })
		return nil
	})
	for unique, size := range []int{0, 64, 2 * smallRequest} {
		d.send(opGetattr, uint64(unique), size)
		assert.EqualValues(t, unique, d.answered())
		assert.Equal(t, size, await(t, sizes))
	}
	assert.Eventually(t, d.Idle, patience, time.Millisecond)
	d.Close()
	assert.NoError(t, await(t, d.ended))
}

func TestARequestThatBlocksHoldsUpNoOther(t *testing.T) {
	for _, way := range []string{"it yields", "it waits outside its handler", "the watchdog finds it"} {
		d, unblock := newFakeDevice(t), make(chan struct{})
		d.serve(func(h *Header, _ []byte) func() {
			select {
			case <-unblock:
				return nil
			default:
			}
			switch {
			case h.Unique != 1:
				return nil
			case way == "it waits outside its handler":
				return func() { <-unblock }
			case way == "it yields":
				d.Yield()
			}
			<-unblock
			return nil
		})
		d.send(opGetattr, 1, 0)
		d.send(opGetattr, 2, 0)
		assert.EqualValues(t, 2, d.answered(), way)
		close(unblock)
		assert.EqualValues(t, 1, d.answered(), way)
	}
}

func TestSettleWaitsForEarlierClosesThatMatter(t *testing.T) {
	d, begun, unblock := newFakeDevice(t), make(chan struct{}), make(chan struct{})
	d.serve(func(h *Header, _ []byte) func() {
		if h.Opcode == OpRelease {
			close(begun)
			<-unblock
		}
		return nil
	})
	d.send(OpRead, 1, 40)
	d.answered()
	d.send(OpRelease, 2, 0)
	await(t, begun)
	d.Settle(func(*Header) time.Duration { return 0 })

	asked, settled := make(chan struct{}, 8), make(chan struct{})
	go func() {
		defer close(settled)
		d.Settle(func(*Header) time.Duration { asked <- struct{}{}; return patience })
	}()
	await(t, asked)
	select {
	case <-settled:
		assert.Fail(t, "it did not wait for the close")
	case <-time.After(10 * time.Millisecond):
	}
	close(unblock)
	await(t, settled)
}

func TestNoticesHaveTheKernelsLayout(t *testing.T) {
	d := newFakeDevice(t)
	type inodeNotice struct {
		Length, Code uint32
		Unique, Node uint64
		From, Count  int64
	}
	for from, expire := range map[int64]func(uint64){-1: d.ExpireAttributes, 0: d.ExpireContent} {
		expire(7)
		var got inodeNotice
		_, err := binary.Decode(d.receive(), native, &got)
		require.NoError(t, err)
		assert.Equal(t, inodeNotice{Length: 40, Code: notifyInvalidateInode, Node: 7, From: from}, got)
	}
	d.ExpireEntry(7, "name")
	notice := d.receive()
	assert.Len(t, notice, int(native.Uint32(notice)))
	assert.Equal(t, "name\x00", string(notice[32:]))

	_, err := d.OpenBacking(d.kernel)
	assert.Error(t, err, "a socket has no passthrough")
}

func TestRepliesGetRoomForWhatIsAsked(t *testing.T) {
	for opcode, offset := range map[uint32]int{OpRead: 16, opReaddirPlus: 16, opGetxattr: 0, opIoctl: 28} {
		in := make([]byte, headerSize+32)
		native.PutUint32(in[headerSize+offset:], 5000)
		assert.GreaterOrEqual(t, len(*getBuffer(replySize(&Header{Opcode: opcode}, in))), 5000+headroom, opcode)
	}
}

func TestWhatGoesWrongWithFusermount(t *testing.T) {
	o := Options{Source: "a,b", Subtype: "dsfs", Mountpoint: "/mnt", AllowOther: true}
	general, err := ParseFlags([]string{"ro,lazytime"})
	require.NoError(t, err)
	for script, want := range map[string]string{
		"":                            "install the fuse3 package",
		`printf '%s ' "$@"; exit 1`:   `-o default_permissions,allow_other,subtype=dsfs,fsname=a\,b,nodev,nosuid,ro -- /mnt`,
		`echo unknown option; exit 1`: "leave that option out",
		`exit 0`:                      "did not pass back /dev/fuse",
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		if script != "" {
			script = "#!/bin/sh\n" + script
			require.NoError(t, os.WriteFile(filepath.Join(dir, helper), []byte(script), 0o755))
		}
		_, err := mountByHelper(o, general)
		assert.ErrorContains(t, err, want)
	}
}

func TestAnOrdinaryDirectoryIsNoMount(t *testing.T) {
	dir := t.TempDir()
	assert.False(t, Dead(dir))
	require.ErrorContains(t, Unmount(dir, true), "unmount "+dir)
	_, err := Mount(Options{Mountpoint: dir, Flags: []string{"nonsense"}})
	assert.ErrorContains(t, err, "unknown mount option")
}
