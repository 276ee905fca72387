package fs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/locks"
)

// directory makes a directory with a file f in it, and returns its node.
func (x *fixture) directory(name string) uint64 {
	require.NoError(x.t, os.Mkdir(filepath.Join(x.backing, name), 0o755))
	require.NoError(x.t, os.WriteFile(filepath.Join(x.backing, name, "f"), nil, 0o644))
	var entry fuse.EntryOut
	require.Equal(x.t, fuse.OK, x.Lookup(nil, new(x.header(0, fuse.FUSE_ROOT_ID)), name, &entry))
	return entry.NodeId
}

func (x *fixture) lookUpF(dir uint64) fuse.Status {
	return x.Lookup(nil, new(x.header(0, dir)), "f", new(fuse.EntryOut))
}

// openBeneath counts this process's descriptors of what matches a glob in the backing directory.
func (x *fixture) openBeneath(glob string) (count int) {
	fds, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(x.t, err)
	for _, fd := range fds {
		target, _ := os.Readlink(fd) // the one that listed them has gone
		if match, _ := filepath.Match(filepath.Join(x.backing, glob), target); match {
			count++
		}
	}
	return count
}

func TestFewDirectoriesAreKeptAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := newFixture(t, locks.NewLocalTable())
		for i := range 3*maxKeptDirectories + 5 {
			require.Equal(t, fuse.OK, x.lookUpF(x.directory(fmt.Sprint("d", i))))
		}
		synctest.Wait()
		assert.Positive(t, x.openBeneath("d*"))
		assert.LessOrEqual(t, x.openBeneath("d*"), maxKeptDirectories)
		time.Sleep(cacheLife)
		synctest.Wait()
		assert.Zero(t, x.openBeneath("d*"))
	})
}

func TestDirectoryMovedOutOfTheTreeIsLostWithinCacheLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := newFixture(t, locks.NewLocalTable())
		dir := x.directory("d")
		require.Equal(t, fuse.OK, x.lookUpF(dir))
		require.NoError(t, os.Rename(filepath.Join(x.backing, "d"), filepath.Join(t.TempDir(), "d")))
		for range 4 { // use must not prolong it
			x.lookUpF(dir)
			time.Sleep(cacheLife / 4)
		}
		synctest.Wait()
		assert.Equal(t, fuse.ENOENT, x.lookUpF(dir))
	})
}

func TestGuardInUseOutlivesItsCloseButNotItsLock(t *testing.T) {
	x := newFixture(t, locks.NewLocalTable())
	id := x.file("f", "data")
	fh := x.open(1, id, unix.O_WRONLY)
	require.NoError(t, x.withNode(id, func(_ *node, fd int) error {
		x.close(fh)
		x.close(x.open(2, id, unix.O_WRONLY))
		return unix.Fstat(fd, new(unix.Stat_t))
	}))
	assert.Zero(t, x.openBeneath("f"))
}
