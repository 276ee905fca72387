package fs

import (
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/retry"
)

const estale = fuse.Status(unix.ESTALE)

func mayReturn(int) retry.Observation { return retry.Observation{} }

// walkBack is the kernel's second walk, in which a thread waits until free has run.
func (x *fixture) walkBack(thread int, free func()) {
	getattr := &fuse.GetAttrIn{InHeader: x.header(thread, fuse.FUSE_ROOT_ID)}
	_, wait := send(x, opGetattr, getattr)
	require.NotNil(x.t, wait, "the GETATTR must wait")
	free()
	wait()
	status, _ := send(x, opGetattr, getattr)
	require.Equal(x.t, fuse.OK, status)
}

func TestUnlinkWaitsOutsideTheKernelsLocks(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	reader := x.open(1, x.file("f", ""), unix.O_RDONLY)
	unlink := func() fuse.Status { return x.Unlink(nil, new(x.header(2, fuse.FUSE_ROOT_ID)), "f") }
	require.Equal(t, estale, unlink())
	assert.Zero(t, x.attrLife(), "a cached answer would skip the wait")
	x.walkBack(2, func() { x.close(reader) })
	assert.Equal(t, []string{"f"}, x.held(), "the grant is kept for the retry")
	assert.FileExists(t, x.backing+"/f")
	assert.Equal(t, fuse.OK, unlink())
	assert.NoFileExists(t, x.backing+"/f")
}

func TestCallAfterARetryThatFailedUnseenWaitsToo(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	x.file("tmp", "")
	first, second := x.open(1, x.file("slot1", ""), unix.O_RDONLY), x.open(1, x.file("slot2", ""), unix.O_RDONLY)
	require.Equal(t, estale, x.rename(2, "tmp", "slot1"))
	x.walkBack(2, func() { x.close(first) })

	require.Equal(t, estale, x.rename(2, "tmp", "slot2"))
	assert.NotContains(t, x.held(), "slot1")
	x.walkBack(2, func() { x.close(second) })
	assert.Equal(t, fuse.OK, x.rename(2, "tmp", "slot2"))
}

func TestOpenOfAReplacedFileKeepsItsGrantForTheNewOne(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	old := x.file("f", "old")
	require.NoError(t, os.Rename(x.backing+"/f", x.backing+"/f.1"))
	require.Equal(t, estale, x.Open(nil, &fuse.OpenIn{InHeader: x.header(1, old)}, new(fuse.OpenOut)))
	token := x.table.Manager().Snapshot().Rows[0].Token
	fh := x.open(1, x.file("f", "new"), unix.O_RDONLY)
	assert.Equal(t, token, x.handles.get(fh).hold.get().Token())
	x.close(fh)
}

func TestRewritesOfManyThreadsDoNotDisturbEachOther(t *testing.T) {
	r := rewrites{readers: map[reader]readsInProgress{}}
	const threads = 1000
	for tid := range threads {
		r.opened(&handle{fh: 1, opener: reader{tid: tid}, holdsAtOpen: true}, false)
		r.opened(&handle{fh: 2, opener: reader{tid: tid}, flags: unix.O_WRONLY}, true)
		r.opened(&handle{fh: 3, opener: reader{tid: threads + tid}, flags: unix.O_WRONLY}, true)
	}
	assert.Len(t, r.readers, threads, "a thread that reads nothing is not remembered")
	for _, reads := range r.readers {
		assert.Equal(t, readsInProgress{count: 1, created: 2}, reads)
	}
}

func TestClosedFileGetsANewNodeAtARenameIfNamesCanSlip(t *testing.T) {
	defer func(was bool) { namesCanSlip = was }(namesCanSlip)
	namesCanSlip = true
	x := newFixture(t, locks.NewLocalTable())
	first := x.file("a", "")
	require.Equal(t, estale, x.rename(1, "a", "b"))
	require.Equal(t, fuse.OK, x.rename(1, "a", "b"))
	second := x.file("b", "")
	assert.NotEqual(t, first, second)

	defer x.close(x.open(1, second, unix.O_RDONLY))
	var st unix.Stat_t
	require.NoError(t, unix.Stat(x.backing+"/b", &st))
	x.nodes.moved(place{x.nodes.root, "b"}, place{x.nodes.root, "c"}, &st)
	assert.Equal(t, second, x.nodes.find(&st).id, "an open file keeps its node")
}
