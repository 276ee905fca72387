package vfile

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSnapshotIsReadAtAnyOffsetAndNeverWritten(t *testing.T) {
	s, buffer := Snapshot("table"), make([]byte, 3)
	for offset, want := range map[int64]string{0: "tab", 3: "le", 5: "", 99: ""} {
		n, err := s.Read(nil, buffer, offset)
		require.NoError(t, err)
		assert.Equal(t, want, string(buffer[:n]))
	}
	require.ErrorIs(t, s.Write(nil, buffer), syscall.EBADF)
}

func TestOnlyRootAndTheOwnerMay(t *testing.T) {
	assert.True(t, Caller{UID: 0}.May(7))
	assert.True(t, Caller{UID: 7}.May(7))
	assert.False(t, Caller{UID: 8}.May(7))
}

func TestCallerThatCannotBeReadHasNoOtherGroups(t *testing.T) {
	assert.Empty(t, Caller{UID: uint32(os.Getuid()) + 1}.User().Groups)
}

func TestNumbersTellFilesApartAndStayAboveThoseOfDatasets(t *testing.T) {
	seen := map[uint64]bool{}
	for _, path := range [][]string{{"locks"}, {"peek", "f"}, {"text", "f"}} {
		for _, backing := range []uint64{0, 1, 1<<64 - 1} {
			number := Info{Inode: backing}.Number(path)
			assert.EqualValues(t, 1, number>>62)
			assert.False(t, seen[number])
			seen[number] = true
		}
	}
}
