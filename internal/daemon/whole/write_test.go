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
	"dsfs/internal/daemon/vfile"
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
	d.Journal = Open(s, slog.New(slog.NewTextHandler(&d.log, nil)), nil)
	require.NoError(t, s.Recover("", func(store.Job) {}, nil))
	return d
}

// crash returns the disk as the next daemon finds it.
func (d *disk) crash() *disk {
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
				require.NoError(t, d.RenameDirectory(from, from+"x", false, func() error { return os.Rename(d.path(from), d.path(from+"x")) }))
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
		assert.Empty(t, d.glob(".dsfs/local/writes/*"))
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
		for _, saved := range d.glob(".dsfs/local/writes/*.*") {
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

func TestCrashOnEitherSideOfADirectorysRename(t *testing.T) {
	for _, name := range []string{"d/f", "e/f"} {
		d := openDisk(t, t.TempDir())
		d.put("d/f", "old")
		w, fd := d.open("d/f", true)
		d.write(w, fd, 0, "half")
		require.NoError(t, unix.Close(fd))
		require.NoError(t, w.setNames("d/f", "e/f"))
		if name == "e/f" {
			require.NoError(t, os.Rename(d.path("d"), d.path("e")))
		}
		d = d.crash()
		assert.Equal(t, "old", d.get(name))
		d.store.Close()
	}
}

func TestDamagedJournalChangesNothingAndKeepsTheOldContent(t *testing.T) {
	for name, damage := range map[string]func(d *disk, id string) error{
		"short copy":   func(_ *disk, id string) error { return os.Truncate(id+copySuffix, 1) },
		"empty intent": func(_ *disk, id string) error { return os.Truncate(id, 0) },
	} {
		d := openDisk(t, t.TempDir())
		d.put("f", "old")
		require.NoError(t, os.Link(d.path("f"), d.path("link")))
		w, fd := d.open("f", false)
		d.write(w, fd, 0, "N")
		require.NoError(t, unix.Close(fd))
		require.NoError(t, damage(d, d.path(".dsfs/"+w.id)))
		d = d.crash()
		assert.Equal(t, "Nld", d.get("f"), name)
		assert.Len(t, d.glob(".dsfs/unrestored/*"), 1, name)
		assert.Contains(t, d.log.String(), "old_content=.dsfs/unrestored/", name)
		d.store.Close()
	}
}

func TestWriteThatWasOnlyBeingFlushedSurvivesTheDaemonButNotTheHost(t *testing.T) {
	for otherBoot, want := range map[string]string{"": "new", "another-boot": "old"} {
		d := openDisk(t, t.TempDir())
		d.put("f", "old")
		w, fd := d.open("f", true)
		d.write(w, fd, 0, "new")
		require.NoError(t, unix.Close(fd))
		require.NoError(t, d.private.Symlink(otherBoot+w.closedMark(), w.id+closedSuffix))
		d = d.crash()
		assert.Equal(t, want, d.get("f"))
		assert.Empty(t, d.glob(".dsfs/local/writes/*"))
		d.store.Close()
	}
}

func TestLostHoldLeavesTheWriteToRecovery(t *testing.T) {
	d := openDisk(t, t.TempDir())
	d.put("f", "old")
	w, fd := d.open("f", true)
	defer unix.Close(fd)
	d.write(w, fd, 0, "new")
	w.fence = func() error { return unix.EIO }
	require.ErrorIs(t, w.Commit(), unix.EIO)
	_, err := w.Undo(true)
	require.ErrorIs(t, err, unix.EIO)
	assert.Equal(t, "new", d.get("f"))
	d = d.crash()
	defer d.store.Close()
	assert.Equal(t, "old", d.get("f"))
}

func TestFailedKeepsWithinItsLimits(t *testing.T) {
	d := openDisk(t, t.TempDir())
	defer d.store.Close()
	kept := func() (contents []string) {
		for _, k := range d.Failed.list(vfile.Caller{}.May) {
			contents = append(contents, d.get(".dsfs/"+k.path()))
		}
		return contents
	}
	fail := func(text string) {
		w, fd := d.open("f", false)
		defer unix.Close(fd)
		d.write(w, fd, 0, text)
		_, err := w.Undo(true)
		require.NoError(t, err)
	}
	d.Failed.limits = limits{age: time.Hour, files: 3, each: 4, total: 9}
	for _, text := range []string{"a", "b", "c", "d"} {
		fail(text)
	}
	assert.Equal(t, []string{"b", "c", "d"}, kept())
	fail("too long")
	fail("1234")
	assert.Equal(t, []string{"d", "too ", "1234"}, kept())
	fail("56")
	assert.Equal(t, []string{"1234", "56"}, kept())
	assert.Empty(t, d.Failed.list(vfile.Caller{UID: 7}.May), "another user sees none")
	d.Failed.limits.age = 0
	d.Failed.prune()
	assert.Empty(t, kept())
}
