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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/enq"
	"dsfs/internal/fusedev"
	"dsfs/internal/locks"
	"dsfs/internal/vfile"
)

// faultyTable is a lock table whose leases panic when told to. A lease is
// checked once its enqueue is held, which is when a panic could leak one.
type faultyTable struct {
	locks.Table
	panics atomic.Bool
}

type faultyLease struct {
	locks.Lease
	table *faultyTable
}

func (t *faultyTable) Submit(r enq.Request) (*enq.Enqueue, locks.Lease, error) {
	e, lease, err := t.Table.Submit(r)
	return e, faultyLease{lease, t}, err
}

func (l faultyLease) Err() error {
	if l.table.panics.Load() {
		panic("a bug")
	}
	return nil
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// serve mounts a directory in this process, until the test ends.
func serve(t *testing.T, table locks.Table, log *slog.Logger) string {
	t.Helper()
	store, err := dataset.Open(t.TempDir(), dataset.Options{})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	root := t.TempDir()
	conn, err := fusedev.Mount(fusedev.Options{Source: "test", Subtype: "dsfs-test", Mountpoint: root})
	require.NoError(t, err)
	deadline := time.AfterFunc(time.Minute, conn.Close)
	t.Cleanup(func() {
		deadline.Stop()
		conn.Close()
		assert.NoError(t, fusedev.Unmount(root, true))
	})
	service := locks.New(locks.Options{Table: table, Log: log, MaySee: func(vfile.Caller) func(string) bool { return nil }})
	server, err := New(conn, 0, Options{Store: store, Locks: service, Log: log, NoPassthrough: true})
	require.NoError(t, err)
	service.Attach(server)
	go func() { _ = server.Serve(nil, func() {}) }()
	return root
}

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	var log lockedBuffer
	table := &faultyTable{Table: locks.NewLocalTable()}
	root := serve(t, table, slog.New(slog.NewTextHandler(&log, nil)))
	// Package os would offer the file to the poller, and so call into the mount
	// in a way that stops this process's own handlers.
	open := func(name string, flags int) error {
		fd, err := unix.Open(filepath.Join(root, name), flags|unix.O_CLOEXEC, 0o644)
		if err == nil {
			err = unix.Close(fd)
		}
		return err
	}
	calls := []func() error{
		func() error { return open("new", unix.O_CREAT|unix.O_WRONLY) },
		func() error { return open("f", unix.O_RDONLY) },
		func() error { return os.Truncate(root+"/f", 0) },
		func() error { return os.Rename(root+"/f", root+"/g") },
		func() error { return unix.Unlink(root + "/g") },
	}
	require.NoError(t, open("f", unix.O_CREAT|unix.O_WRONLY))
	for i, call := range calls {
		table.panics.Store(true)
		require.ErrorIs(t, call(), unix.EIO, "call %d", i)
		table.panics.Store(false)
		require.Eventually(t, func() bool { return len(table.Manager().Snapshot().Rows) == 0 }, 30*time.Second, time.Millisecond)
		require.NoError(t, call(), "call %d", i)
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	assert.Equal(t, len(calls), bytes.Count(log.text.Bytes(), []byte(`cause="a bug"`)))
}
