package registry

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/vfile"
)

// journalsOf returns the journals of one system, in the private directory dir.
func journalsOf(t *testing.T, dir, system string) *journals {
	t.Helper()
	own := filepath.Join(dir, system, "resume")
	require.NoError(t, os.MkdirAll(own, 0o700))
	state, err := os.OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { _ = state.Close() })
	return &journals{open: func() (*os.Root, error) { return os.OpenRoot(own) }, state: state}
}

func entry(c byte) []byte { return bytes.Repeat([]byte{c}, wire.EntrySize) }

func readToEnd(t *testing.T, r vfile.File) (all []byte) {
	t.Helper()
	for buf := make([]byte, 1<<20); ; {
		n, err := r.Read(nil, buf, 0)
		require.NoError(t, err)
		if n == 0 {
			return all
		}
		all = append(all, buf[:n]...)
	}
}

func TestAJournalKeepsItsLatestEntriesInBoundedSpace(t *testing.T) {
	dir := t.TempDir()
	j := journalsOf(t, dir, "local")
	writers := []*journalWriter{j.writer(7), j.writer(7)}
	for _, c := range []byte("abc") {
		for _, w := range writers {
			require.NoError(t, w.Write(nil, append([]byte{0}, entry(c)...)))
		}
		if c != 'c' {
			require.NoError(t, os.Truncate(filepath.Join(dir, "local/resume/7"), journalSize))
		}
	}
	for _, w := range writers {
		w.Close()
	}
	own, other := j.reader(7, nil), j.reader(8, nil)
	defer own.Close()
	all := readToEnd(t, own)
	require.Len(t, all, journalSize+2*wire.EntrySize)
	assert.Equal(t, slices.Concat(entry('c'), entry('c'), entry('b'), entry('b')), all[:4*wire.EntrySize])
	assert.Empty(t, readToEnd(t, other))
}

func TestAReaderFollowsEverySystemAndReadsNothingTwice(t *testing.T) {
	dir := t.TempDir()
	here, there := journalsOf(t, dir, "systems/a"), journalsOf(t, dir, "systems/b")
	add := func(j *journals, c byte) {
		w := j.writer(7)
		defer w.Close()
		require.NoError(t, w.Write(nil, append([]byte{wire.Durable}, entry(c)...)))
	}
	r := here.reader(7, nil)
	defer r.Close()
	add(here, 'a')
	assert.Equal(t, entry('a'), readToEnd(t, r))
	assert.Empty(t, readToEnd(t, r))
	add(there, 'b')
	assert.Equal(t, entry('b'), readToEnd(t, r))

	add(here, 'c')
	require.NoError(t, os.Rename(dir+"/systems/a/resume/7", dir+"/systems/a/resume/7.old"))
	add(here, 'd')
	assert.Equal(t, slices.Concat(entry('d'), entry('c')), readToEnd(t, r))
}

func TestAStuckJournalStallsNoOtherUser(t *testing.T) {
	j := journalsOf(t, t.TempDir(), "local")
	stuck, w, r := j.writer(7), j.writer(8), j.reader(7, nil)
	defer w.Close()
	stuck.appending.Lock() // as if it were within a write
	defer stuck.appending.Unlock()
	require.NoError(t, w.Write(nil, append([]byte{0}, entry('a')...)))
	assert.Empty(t, readToEnd(t, r))
}
