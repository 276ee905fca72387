package whole

import (
	"bytes"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/versions"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line says otherwise.
	_ = flag.Set("rapid.seed", "1964")
	os.Exit(m.Run())
}

// A disk is a backing directory with a journal.
type disk struct {
	*Journal
	t   require.TestingT
	dir string
	log bytes.Buffer
}

func openDisk(t require.TestingT, dir string) *disk {
	s, err := store.Open(dir, store.Options{})
	require.NoError(t, err)
	d := &disk{t: t, dir: dir}
	kept, err := versions.Open(s)
	require.NoError(t, err)
	log := slog.New(slog.NewTextHandler(&d.log, nil))
	d.Journal = Open(s, txn.Open(s, kept, log), log, nil)
	require.NoError(t, d.Txns.Recover("", nil))
	return d
}

// crash returns the disk as the next daemon finds it.
func (d *disk) crash() *disk {
	d.Txns.Beat() // or, if the pulse is late, recovery takes the last changes for an outsider's
	for w := range d.writes {
		w.Abandon()
	}
	d.store.Close()
	return openDisk(d.t, d.dir)
}

func (d *disk) path(name string) string { return filepath.Join(d.dir, name) }

func (d *disk) put(name, content string) {
	require.NoError(d.t, os.MkdirAll(filepath.Dir(d.path(name)), 0o755))
	require.NoError(d.t, os.WriteFile(d.path(name), []byte(content), 0o640))
}

func (d *disk) get(name string) string {
	data, err := os.ReadFile(d.path(name))
	if os.IsNotExist(err) {
		return "absent"
	}
	require.NoError(d.t, err)
	return string(data)
}

func (d *disk) glob(pattern string) []string {
	names, err := filepath.Glob(d.path(pattern))
	require.NoError(d.t, err)
	return names
}

// open begins a write as the filesystem does, and returns the file to write to.
func (d *disk) open(name string, truncate bool) (w *Write, fd int) {
	fd, err := unix.Open(d.path(name), unix.O_RDWR, 0)
	if err == unix.ENOENT {
		w, err = d.Create(name, Writer{}, nil, func() (_ int, err error) {
			fd, err = unix.Open(d.path(name), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o640)
			return fd, err
		})
		require.NoError(d.t, err)
		return w, fd
	}
	w, err = d.Begin(name, fd, Writer{}, nil)
	require.NoError(d.t, err)
	if truncate {
		fresh, err := w.Replace(unix.O_RDWR)
		require.NoError(d.t, err)
		if fresh >= 0 {
			_ = unix.Close(fd)
			fd = fresh
		}
		require.NoError(d.t, w.Protect(0))
		require.NoError(d.t, unix.Ftruncate(fd, 0))
	}
	return w, fd
}

func (d *disk) write(w *Write, fd int, offset int64, text string) {
	require.NoError(d.t, w.Protect(offset))
	_, err := unix.Pwrite(fd, []byte(text), offset)
	require.NoError(d.t, err)
}

func TestAnyWriteEndsAsAllOrNothing(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(parent, "")
		require.NoError(t, err)
		d := openDisk(t, dir)
		defer func() { d.store.Close() }()
		d.put("d/other", "")
		name, old := "d/f", rapid.SampledFrom([]string{"absent", "", "the old content"}).Draw(t, "old")
		linked, modified := old != "absent" && rapid.Bool().Draw(t, "linked"), time.Unix(1e9, 5)
		if old != "absent" {
			d.put(name, old)
			require.NoError(t, os.Chtimes(d.path(name), modified, modified))
		}
		if linked {
			require.NoError(t, os.Link(d.path(name), d.path("link")))
		}

		w, fd := d.open(name, rapid.Bool().Draw(t, "truncate"))
		defer unix.Close(fd)
		for range rapid.IntRange(0, 4).Draw(t, "changes") {
			switch offset := rapid.Int64Range(0, 30).Draw(t, "offset"); rapid.IntRange(0, 3).Draw(t, "change") {
			case 0:
				require.NoError(t, w.Protect(offset))
				require.NoError(t, unix.Ftruncate(fd, offset))
			case 1:
				from := filepath.Dir(name)
				require.NoError(t, d.RenameDirectory(nil, from, from+"x", false, func() error { return os.Rename(d.path(from), d.path(from+"x")) }))
				name = from + "x/f"
			default:
				d.write(w, fd, offset, "new")
			}
		}

		want := old
		switch rapid.SampledFrom([]string{"commit", "undo", "crash"}).Draw(t, "end") {
		case "commit":
			want = d.get(name)
			require.NoError(t, w.Commit())
		case "undo":
			_, err := w.Undo(true)
			require.NoError(t, err)
		}
		d = d.crash()
		assert.Equal(t, want, d.get(name))
		assert.Empty(t, d.glob(".dsfs/local/txn/*"))
		if linked {
			assert.Equal(t, want, d.get("link"))
		}
		if st, err := os.Stat(d.path(name)); err == nil {
			assert.Equal(t, os.FileMode(0o640), st.Mode())
		}
	})
}

func TestRewriteAndAppendCopyNothing(t *testing.T) {
	d := openDisk(t, t.TempDir())
	defer d.store.Close()
	d.put("f", "old")
	before, err := os.Stat(d.path("f"))
	require.NoError(t, err)
	for _, truncate := range []bool{false, true} {
		w, fd := d.open("f", truncate)
		d.write(w, fd, 3, "new")
		for _, saved := range d.glob(".dsfs/local/txn/*/*.old") {
			st, err := os.Stat(saved)
			require.NoError(t, err)
			assert.True(t, os.SameFile(before, st), "%s is a copy", saved)
		}
		_, err = w.Undo(false)
		require.NoError(t, err)
		require.NoError(t, unix.Close(fd))
		after, err := os.Stat(d.path("f"))
		require.NoError(t, err)
		assert.True(t, os.SameFile(before, after))
		assert.Equal(t, before.ModTime(), after.ModTime())
	}
}

func TestRemovingAndCreatingIsOneWrite(t *testing.T) {
	d := openDisk(t, t.TempDir())
	defer d.store.Close()
	d.put("f", "old")
	w, err := d.Remove("f", Writer{}, nil)
	require.NoError(t, err)
	var fd int
	require.NoError(t, w.Create(func() (_ int, err error) {
		fd, err = unix.Open(d.path("f"), unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o640)
		return fd, err
	}))
	defer unix.Close(fd)
	d.write(w, fd, 0, "half")
	effect, err := w.Undo(true)
	require.NoError(t, err)
	assert.Equal(t, Restored, effect)
	assert.Equal(t, "old", d.get("f"))
}

func TestAWriteThatAnotherProgramHasJoinedStands(t *testing.T) {
	d := openDisk(t, t.TempDir())
	defer d.store.Close()
	d.put("f", "old")
	w, fd := d.open("f", false)
	defer unix.Close(fd)
	d.write(w, fd, 3, ", half, good")
	require.NoError(t, w.Spare())
	effect, err := w.Undo(true)
	require.NoError(t, err)
	assert.Equal(t, Committed, effect)
	assert.Equal(t, "old, half, good", d.get("f"))
	assert.Contains(t, d.log.String(), "another program has written it too")
}
