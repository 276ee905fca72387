package fs

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

// A lease can run out during the wait for the names lock.
func TestPublishChecksItsHoldOnceItHasTheNames(t *testing.T) {
	store, err := dataset.Open(t.TempDir(), dataset.Options{})
	require.NoError(t, err)
	defer store.Close()
	dir, err := store.OpenAt(".", unix.O_PATH, 0)
	require.NoError(t, err)
	defer unix.Close(dir)
	file, err := store.CreateTemp(dataset.User{}, dir, 0o600)
	require.NoError(t, err)
	defer file.Discard()
	f := &fileSystem{Options: Options{Store: store}, nodes: new(nodeTable)}
	f.temps.set(1, &temp{file: file})

	err = (&Server{files: f}).Publish(dataset.User{}, 1, "out", false, func() error {
		require.False(t, f.names.TryLock())
		return unix.EIO
	})
	require.ErrorIs(t, err, unix.EIO)
	_, err = store.Stat("out")
	require.ErrorIs(t, err, unix.ENOENT)
}
