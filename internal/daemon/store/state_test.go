package store

import (
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

func TestASquashedOwnerLeavesNoStateDir(t *testing.T) {
	daemonUID++ // so that what it creates seems to belong to someone else
	defer func() { daemonUID-- }()
	dir := t.TempDir()
	_, err := Open(dir, Options{})
	require.ErrorContains(t, err, "no_root_squash")
	assert.NoDirExists(t, path.Join(dir, dataset.StateDir))
}

// A full XFS disk refuses to make even a directory that was just removed.
func TestOpeningAgainMakesNothing(t *testing.T) {
	b := newBed(t)
	b.write(".dsfs/local/tmp/left over", "")
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(watch)
	for _, dir := range []string{".dsfs", ".dsfs/local"} {
		_, err = unix.InotifyAddWatch(watch, b.path(dir), unix.IN_CREATE)
		require.NoError(t, err)
	}
	b.restart()
	_, err = unix.Read(watch, make([]byte, 4096))
	require.ErrorIs(t, err, unix.EAGAIN)
	assert.Empty(t, b.list(".dsfs/local/tmp"))
}

func TestWhatIsTrustedIsOnTheDisk(t *testing.T) {
	b := newBed(t)
	dirty := func(name string) uint64 {
		f, err := os.Open(b.path(name))
		require.NoError(t, err)
		defer f.Close()
		var stat unix.Cachestat_t
		if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &stat, 0); err != unix.ENOSYS { // before Linux 6.5
			require.NoError(t, err)
		}
		return stat.Dirty
	}
	b.write("tree/sub/f", "written beneath a directory")
	require.NoError(t, Flush(b.Store, me, "tree"))
	assert.Zero(t, dirty("tree/sub/f"))

	temp, err := b.CreateTemp(me, b.root, 0o600)
	require.NoError(t, err)
	defer temp.Discard()
	_, err = unix.Write(temp.FD, []byte("a new output"))
	require.NoError(t, err)
	require.NoError(t, temp.Publish(me, "new", false, func(step func() error) error {
		require.NoError(t, step())
		assert.Zero(t, dirty("new"))
		return nil
	}))
}

func TestAnOlderFormatIsRaisedOnlyWhenNoOlderDaemonServesIt(t *testing.T) {
	b := openBed(t, t.TempDir(), Options{System: "a", Sysplex: "east"})
	b.write(".dsfs/format", "1\n")
	_, err := Open(b.dir, Options{System: "b", Sysplex: "east"})
	require.ErrorContains(t, err, "unmount it on every host")
	assert.Equal(t, "1\n", b.read(".dsfs/format"))

	b.restart()
	assert.Equal(t, "2\n", b.read(".dsfs/format"))
	openBed(t, b.dir, Options{System: "b", Sysplex: "east"})
}
