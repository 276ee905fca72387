package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

var me = User{UID: daemonUID, GID: daemonGID}

// absent is the content that a bed reports for a name that leads nowhere.
const absent = "(absent)"

// A bed is an open Store, and a way to its files that does not use it.
type bed struct {
	*Store
	t    *testing.T
	dir  string
	opts Options
}

func newBed(t *testing.T) *bed {
	t.Helper()
	return openBed(t, t.TempDir(), Options{System: "a"})
}

func openBed(t *testing.T, dir string, opts Options) *bed {
	t.Helper()
	s, err := Open(dir, opts)
	require.NoError(t, err)
	b := &bed{s, t, dir, opts}
	t.Cleanup(func() { b.Close() })
	return b
}

// restart forgets all that is not on disk, as the death of a daemon does.
func (b *bed) restart() {
	b.Close()
	var err error
	b.Store, err = Open(b.dir, b.opts)
	require.NoError(b.t, err)
}

func (b *bed) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bed) write(name, content string) {
	require.NoError(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o755))
	require.NoError(b.t, os.WriteFile(b.path(name), []byte(content), 0o644))
}

func (b *bed) read(name string) string {
	data, err := os.ReadFile(b.path(name))
	if os.IsNotExist(err) {
		return absent
	}
	require.NoError(b.t, err)
	return string(data)
}

func (b *bed) list(dir string) (names []string) {
	entries, err := os.ReadDir(b.path(dir))
	require.NoError(b.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (b *bed) stat(name string) unix.Stat_t {
	st, err := b.Stat(name)
	require.NoError(b.t, err)
	return st
}

func (b *bed) setAttr(name, key, value string) {
	require.NoError(b.t, unix.Setxattr(b.path(name), key, []byte(value), 0))
}

func (b *bed) attr(name, key string) string {
	var value [64]byte
	n, err := unix.Getxattr(b.path(name), key, value[:])
	if err == unix.ENODATA {
		return absent
	}
	require.NoError(b.t, err)
	return string(value[:n])
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{".", "a", "a/.dsfs", "..a", "\xff\n"} {
		require.NoError(t, dataset.CheckName(name), "%q", name)
	}
	for _, name := range []string{"", "/a", "a/", "a//b", "..", "../a", "a/../b", "a\x00", ".dsfs", ".dsfs/format", ".ctl/locks"} {
		require.ErrorIs(t, dataset.CheckName(name), unix.EINVAL, "%q", name)
	}
}

func TestNoNameLeadsThroughALink(t *testing.T) {
	b := newBed(t)
	b.write("dir/f", "")
	require.NoError(t, os.Symlink("dir", b.path("link")))
	_, err := b.Stat("link/f")
	require.ErrorIs(t, err, unix.ELOOP)
	_, err = b.Stat("..")
	require.ErrorIs(t, err, unix.EXDEV)
	assert.EqualValues(t, unix.S_IFLNK, b.stat("link").Mode&unix.S_IFMT)
}

func TestANameMayBeLongerThanAPath(t *testing.T) {
	b := newBed(t)
	name := "."
	for len(name) < 2*unix.PathMax {
		name = filepath.Join(name, strings.Repeat("x", 200))
		dir, base, err := b.openParent(name)
		require.NoError(t, err)
		require.NoError(t, unix.Mkdirat(dir, base, 0o755))
		unix.Close(dir)
	}
	assert.EqualValues(t, unix.S_IFDIR, b.stat(name).Mode&unix.S_IFMT)
}

func TestOpenRefuses(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{".dsfs/format", "3\n", "format version 3, newer than the 2"},
		{".dsfs/format", "two\n", "not a format version"},
		{".dsfs/sysplex", "east\n", `belongs to sysplex "east"`},
		{".ctl", "", "rename that"},
	} {
		b := &bed{t: t, dir: t.TempDir()}
		b.write(c.file, c.content)
		_, err := Open(b.dir, Options{})
		require.ErrorContains(t, err, c.want)
		assert.Equal(t, c.content, b.read(c.file))
	}
}

func TestADirectoryHasOneLockTable(t *testing.T) {
	_, err := Open(newBed(t).dir, Options{System: "b"})
	require.ErrorContains(t, err, "already serving")

	dir := openBed(t, t.TempDir(), Options{System: "a", Sysplex: "east"}).dir
	openBed(t, dir, Options{System: "b", Sysplex: "east"})
	for opts, want := range map[Options]string{
		{System: "a", Sysplex: "east"}:                 "its own --system",
		{System: "c", Sysplex: "west"}:                 `belongs to sysplex "east"`,
		{System: "c", Sysplex: "east", Table: "other"}: "in another etcd",
		{System: "c"}: "join with --etcd",
	} {
		_, err := Open(dir, opts)
		require.ErrorContains(t, err, want)
	}
}
