package fs

import (
	"sync/atomic"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/store"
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

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	table := &faultyTable{Table: locks.NewLocalTable()}
	x := newFixture(t, table)
	node := x.file("f", "data")
	table.panics.Store(true)
	status, _ := send(x, opOpen, &fuse.OpenIn{InHeader: x.header(1, node)})
	assert.Equal(t, fuse.EIO, status)
	assert.Contains(t, x.log.String(), `cause="a bug"`)

	root := func() *fuse.InHeader { return new(x.header(1, fuse.FUSE_ROOT_ID)) }
	truncate := &fuse.SetAttrIn{SetAttrInCommon: fuse.SetAttrInCommon{InHeader: x.header(1, node), Valid: fuse.FATTR_SIZE}}
	for i, call := range []func() fuse.Status{
		func() fuse.Status {
			out, status := x.create(1, "new", unix.O_WRONLY)
			x.close(out.Fh)
			return status
		},
		func() fuse.Status { return x.SetAttr(nil, truncate, new(fuse.AttrOut)) },
		func() fuse.Status { return x.Unlink(nil, root(), "f") },
	} {
		table.panics.Store(true)
		assert.Panics(t, func() { call() }, "call %d", i)
		table.panics.Store(false)
		assert.Empty(t, x.held(), "call %d", i)
		assert.Equal(t, fuse.OK, call(), "call %d", i)
	}
}

// A lease can run out during the wait for the name.
func TestPublishChecksItsHoldOnceItHasTheName(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	var out fuse.CreateOut
	in := &fuse.CreateIn{InHeader: x.header(1, fuse.FUSE_ROOT_ID), Flags: unix.O_RDWR, Mode: 0o600}
	require.Equal(t, fuse.OK, x.Tmpfile(nil, in, &out))
	defer x.close(out.Fh)

	err := x.server.Publish(store.User{UID: in.Uid, GID: in.Gid}, ctl.Publish{Inode: out.Ino, Name: "out"}, func() error {
		assert.Nil(t, x.names.TryUse(func() []string { return []string{"out"} }))
		return unix.EIO
	})
	require.ErrorIs(t, err, unix.EIO)
	assert.NoFileExists(t, x.backing+"/out")
}

func TestInodeNumberThatIsReusedDuringARemovalGetsANewNode(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	old, _ := x.nodes.get(x.file("f", ""))
	gone := &target{place: place{x.nodes.root, "f"}}
	require.NoError(t, x.inspect(gone))
	var fresh *node
	require.NoError(t, x.removing(callerOf(new(x.header(1, 0))), gone, func() (err error) {
		fresh, _, err = x.nodes.enter(place{x.nodes.root, "g"}, &gone.st, 0, false)
		return err
	}))
	assert.NotSame(t, old, fresh)
	assert.Same(t, fresh, x.nodes.find(&gone.st))
}
