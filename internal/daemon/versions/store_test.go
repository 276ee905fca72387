package versions

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// A fixture is a Store in a temporary directory.
type fixture struct {
	*Store
	t   *testing.T
	dir string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	files, err := store.Open(dir, store.Options{})
	require.NoError(t, err)
	t.Cleanup(files.Close)
	s, err := Open(files)
	require.NoError(t, err)
	return &fixture{s, t, dir}
}

// remount returns the Store that the next daemon would have.
func (f *fixture) remount() *fixture {
	s, err := Open(f.files)
	require.NoError(f.t, err)
	return &fixture{s, f.t, f.dir}
}

func (f *fixture) at(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) write(name, text string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(f.at(name)), 0o755))
	require.NoError(f.t, os.WriteFile(f.at(name), []byte(text), 0o644))
}

func (f *fixture) open(name string) int {
	fd, err := f.files.OpenAt(name, unix.O_PATH, 0)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}

// move keeps the file that is at n.Name.
func (f *fixture) move(n Note) Version {
	v, err := f.Move(unix.AT_FDCWD, f.at(n.Name), n)
	require.NoError(f.t, err)
	return v
}

// add keeps text as a version.
func (f *fixture) add(name string, why Reason, text string) Version {
	f.write(name, text)
	return f.move(Note{Name: name, Why: why})
}

// contents returns what each version of a dataset holds, oldest first.
func (f *fixture) contents(name string) []string {
	list, err := f.List(name)
	require.NoError(f.t, err)
	var texts []string
	for _, v := range list {
		file, err := f.OpenContent(v, unix.O_RDONLY)
		require.NoError(f.t, err)
		text, err := io.ReadAll(file)
		require.NoError(f.t, err)
		require.NoError(f.t, file.Close())
		texts = append(texts, string(text))
	}
	return texts
}

func (f *fixture) stat(name string) unix.Stat_t {
	st, err := f.files.Stat(name)
	require.NoError(f.t, err)
	return st
}

func TestMoveAndLinkCopyNothing(t *testing.T) {
	f := newFixture(t)
	f.write("d/a", "one")
	inode := f.stat("d/a").Ino
	moved := f.move(Note{Name: "d/a", Why: Rewritten})
	require.Equal(t, inode, f.stat(moved.path()).Ino)
	require.NoFileExists(t, f.at("d/a"))

	f.write("d/a", "two")
	linked, err := f.Link(f.open("d/a"), Note{Name: "d/a", Why: Removed})
	require.NoError(t, err)
	require.Equal(t, f.stat("d/a").Ino, f.stat(linked.path()).Ino)
	require.NoError(t, f.Sync(moved, linked))
	require.Equal(t, []string{"one", "two"}, f.contents("d/a"))

	require.NoError(t, f.Drop(linked))
	require.NoError(t, f.Drop(moved))
	require.NoDirExists(t, f.at(versionsDir+"/d"))
}

func TestAFileWithOtherNamesIsCopiedWithItsMetadata(t *testing.T) {
	f := newFixture(t)
	f.write("a", "old")
	require.NoError(t, os.Chmod(f.at("a"), 0o640))
	require.NoError(t, os.Chtimes(f.at("a"), time.Time{}, time.Unix(1e9, 0)))
	require.NoError(t, os.Link(f.at("a"), f.at("b")))
	v := f.move(Note{Name: "a", Why: Removed})
	f.write("b", "new")
	require.Equal(t, []string{"old"}, f.contents("a"))
	require.NoFileExists(t, f.at("a"))
	require.EqualValues(t, 0o640, f.stat(v.path()).Mode&0o777)
	require.EqualValues(t, 1_000_000_000, f.stat(v.path()).Mtim.Sec)
}

// A rename between XFS projects fails in the same way as one between filesystems.
func TestAFileThatCannotBeRenamedIsCopied(t *testing.T) {
	f := newFixture(t)
	f.write("a", "text")
	require.NoError(t, os.Symlink("target", f.at("link")))
	for _, name := range []string{"a", "link"} {
		_, copied, err := f.keep(f.open(name), Note{Name: name, Why: Removed}, func(int, string) error { return unix.EXDEV })
		require.NoError(t, err)
		require.True(t, copied)
	}
	require.Equal(t, []string{"text"}, f.contents("a"))
	links, err := f.List("link")
	require.NoError(t, err)
	target, err := os.Readlink(f.at(links[0].path()))
	require.NoError(t, err)
	require.Equal(t, "target", target)
}

func TestKeepingAgainAfterACrashMakesOneVersion(t *testing.T) {
	f := newFixture(t)
	f.write("a", "kept, then added")
	n := Note{Name: "a", Why: Failed, Offset: 6, ID: f.NewID()}
	for range 2 {
		_, err := f.Copy(f.open("a"), n)
		require.NoError(t, err)
	}
	require.Equal(t, []string{"then added"}, f.contents("a"))
}

func TestANoteSurvivesARemount(t *testing.T) {
	f := newFixture(t)
	name := "a,b\n/" + strings.Repeat("\xff", 255)
	f.write(name, "text")
	v := f.move(Note{Name: name, Why: Replaced, UID: 1<<32 - 2, Program: "a/b, c%", Job: strings.Repeat("é", 200)})
	found, err := f.remount().Find(name, v.ID)
	require.NoError(t, err)
	v.Job = strings.Repeat("é", 12)
	require.Equal(t, v, found)
	_, err = f.Find(name, v.ID+1)
	require.ErrorIs(t, err, unix.ENOENT)
}

func TestAPathMayHaveBeenBothAFileAndADirectory(t *testing.T) {
	f := newFixture(t)
	f.add("a", Removed, "file")
	f.add("a/b", Removed, "below")
	require.Equal(t, []string{"file"}, f.contents("a"))
	require.Equal(t, []string{"below"}, f.contents("a/b"))
}

func TestADamagedStoreLeavesTheFileWhereItIs(t *testing.T) {
	f := newFixture(t)
	f.write(versionsDir, "not a directory")
	f.write("a", "text")
	_, err := f.Move(unix.AT_FDCWD, f.at("a"), Note{Name: "a", Why: Removed})
	require.ErrorContains(t, err, "damaged")
	require.FileExists(t, f.at("a"))
	_, err = f.List("a")
	require.ErrorIs(t, err, unix.EIO)

	for _, text := range []string{"", "keep-time=1d", "keep-time=1d keep-size=lots"} {
		f.write(".dsfs/keep", text)
		_, err = Open(f.files)
		require.ErrorContains(t, err, ".dsfs/keep")
	}
}

func TestKeepingOutlastsThinningOfItsDirectory(t *testing.T) {
	f := newFixture(t)
	var keepers sync.WaitGroup
	for _, name := range []string{"d/a", "d/b"} {
		f.write(name, "text")
		fd := f.open(name)
		keepers.Go(func() {
			for range 200 {
				v, err := f.Link(fd, Note{Name: name, Why: Removed})
				assert.NoError(t, err)
				assert.NoError(t, f.Drop(v))
			}
		})
	}
	keepers.Wait()
}
