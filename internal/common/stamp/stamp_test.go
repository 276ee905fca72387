package stamp

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var longAgo = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// oldFile makes a file of zeros whose modification time is longAgo.
func oldFile(t *testing.T, size int64) *os.File {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "f"))
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	require.NoError(t, file.Truncate(size))
	require.NoError(t, os.Chtimes(file.Name(), longAgo, longAgo))
	return file
}

func statOf(t *testing.T, file *os.File) *unix.Stat_t {
	t.Helper()
	var st unix.Stat_t
	require.NoError(t, unix.Fstat(int(file.Fd()), &st))
	return &st
}

func backing(t *testing.T, file *os.File) Stamp {
	t.Helper()
	s, err := Backing(int(file.Fd()))
	require.NoError(t, err)
	return s
}

func TestOnlyAWriteMovesAStamp(t *testing.T) {
	for _, size := range []int64{10, blockSize, blockSize + 1, 1 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			file := oldFile(t, size)
			before := backing(t, file)
			moved := file.Name() + ".moved"
			require.NoError(t, os.Rename(file.Name(), moved))
			require.NoError(t, os.Link(moved, file.Name()))
			require.NoError(t, file.Chmod(0o640))
			assert.Equal(t, before, backing(t, file))

			_, err := file.WriteAt([]byte("x"), size/2)
			require.NoError(t, err)
			assert.NotEqual(t, before, backing(t, file))

			require.NoError(t, os.Chtimes(moved, longAgo, longAgo))
			TimeWasSet(int(file.Fd()), statOf(t, file))
			after := backing(t, file)
			assert.Equal(t, before.Modified, after.Modified)
			assert.NotEqual(t, before, after)
		})
	}
}

func TestWritesInQuickSuccessionGetDifferentStamps(t *testing.T) {
	file, seen := oldFile(t, 2*blockSize), map[Stamp]bool{}
	for i := range 20 {
		_, err := file.WriteAt([]byte{byte(i)}, 0)
		require.NoError(t, err)
		seen[backing(t, file)] = true
	}
	assert.Len(t, seen, 20)
}

func TestTheDigestOfALargeFileCoversBothEnds(t *testing.T) {
	for _, size := range []int64{3*blockSize + 5, 1<<30 + 7} {
		file, seen := oldFile(t, size), map[uint64]bool{}
		for _, at := range []int64{0, size - 1, 1} {
			_, err := file.WriteAt([]byte("x"), at)
			require.NoError(t, err)
			for range 2 {
				token, err := digests.of(int(file.Fd()), statOf(t, file))
				require.NoError(t, err)
				seen[token] = true
			}
		}
		assert.Len(t, seen, 3)
	}
}

func TestOffTheMountTheChangeTimeIsTheToken(t *testing.T) {
	file := oldFile(t, 5)
	want := Stamp{Size: 5, Modified: longAgo.UnixNano(), Token: uint64(statOf(t, file).Ctim.Nano())}
	byName, err := At(file.Name())
	require.NoError(t, err)
	byDescriptor, err := Of(int(file.Fd()))
	require.NoError(t, err)
	assert.Equal(t, []Stamp{want, want}, []Stamp{byName, byDescriptor})

	_, err = At(t.TempDir())
	require.ErrorIs(t, err, ErrNotRegular)
	_, err = At(file.Name() + ".missing")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestTheStoredForm(t *testing.T) {
	for text, want := range map[string]Stamp{"5-7-00000000000000ff": {5, 7, 255}, "0--9-ffffffffffffffff": {0, -9, 1<<64 - 1}} {
		var got Stamp
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, want, got)
		assert.Equal(t, text, want.String())
	}
	assert.Error(t, new(Stamp).UnmarshalText([]byte("5 bytes")))
}
