package registry

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/journal"
)

func TestAJournalKeepsItsLatestEntriesInBoundedSpace(t *testing.T) {
	dir := t.TempDir()
	j := &journals{open: func() (*os.Root, error) { return os.OpenRoot(dir) }}
	writers := []*journalWriter{{journals: j, uid: 7}, {journals: j, uid: 7}}
	entry := func(c byte) []byte { return bytes.Repeat([]byte{c}, journal.EntrySize) }
	for _, c := range []byte("abc") {
		for _, w := range writers {
			require.NoError(t, w.Write(nil, append([]byte{0}, entry(c)...)))
		}
		if c != 'c' {
			require.NoError(t, os.Truncate(filepath.Join(dir, "7"), journalSize))
		}
	}
	for _, w := range writers {
		w.Close()
	}
	read := func(uid uint32) (all []byte) {
		r, err := j.reader(uid)
		require.NoError(t, err)
		defer r.Close()
		for buf, n := make([]byte, 1<<20), 1; n > 0; all = append(all, buf[:n]...) {
			n, err = r.Read(nil, buf, 0)
			require.NoError(t, err)
		}
		return all
	}
	all := read(7)
	require.Len(t, all, journalSize+2*journal.EntrySize)
	assert.Equal(t, bytes.Repeat(entry('b'), 2), all[:2*journal.EntrySize])
	assert.Equal(t, bytes.Repeat(entry('c'), 2), all[journalSize:])
	assert.Empty(t, read(8))
}
