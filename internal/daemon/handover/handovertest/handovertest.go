// Package handovertest lets a test play both a daemon and its successor.
package handovertest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// New returns an empty Memory.
func New(tb testing.TB) *handover.Memory {
	tb.Helper()
	m, err := handover.Create()
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = unix.Close(m.FD()) })
	return m
}

// Successor returns what a successor would find if m's daemon died now. It is a copy, so
// that daemon may go on. It may be called from m.OnStep.
func Successor(tb testing.TB, m *handover.Memory) *handover.Memory {
	tb.Helper()
	copied := New(tb)
	for from := int64(0); ; {
		start, err := unix.Seek(m.FD(), from, unix.SEEK_DATA)
		if err == unix.ENXIO {
			break
		}
		require.NoError(tb, err)
		from, err = unix.Seek(m.FD(), start, unix.SEEK_HOLE)
		require.NoError(tb, err)
		data := make([]byte, from-start)
		_, err = unix.Pread(m.FD(), data, start)
		require.NoError(tb, err)
		_, err = unix.Pwrite(copied.FD(), data, start)
		require.NoError(tb, err)
	}
	copied.Recover()
	return copied
}
