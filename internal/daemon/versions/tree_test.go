package versions

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/vfile"
)

type call vfile.Caller

func (c call) Caller() vfile.Caller          { return vfile.Caller(c) }
func (call) Wait(done <-chan struct{}) error { <-done; return nil }

var (
	self  = vfile.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	other = vfile.Caller{UID: stranger.UID, GID: stranger.GID}
)

func listed(t *testing.T, tree vfile.Tree, c vfile.Caller, path ...string) (names []string) {
	t.Helper()
	infos, err := tree.List(c, path)
	require.NoError(t, err)
	for _, info := range infos {
		names = append(names, info.Name)
	}
	return names
}

func read(t *testing.T, tree vfile.Tree, c vfile.Caller, path ...string) string {
	t.Helper()
	info, err := tree.Stat(c, path)
	require.NoError(t, err)
	file, err := tree.Open(call(c), path, unix.O_RDONLY)
	require.NoError(t, err)
	defer file.Close()
	text := make([]byte, info.Size+1)
	n, err := file.Read(call(c), text, 0)
	require.NoError(t, err)
	return string(text[:n])
}

func TestTheTreeShowsEachUserWhatTheyMayRead(t *testing.T) {
	f := newFixture(t)
	tree := f.Tree()
	one, two := f.add("d/f", Rewritten, "one").ID.String(), f.add("d/f", Removed, "two").ID.String()
	_, err := f.MarkAbsent(Note{Name: "d/f"})
	require.NoError(t, err)
	f.write("secret/f", "text")
	f.chmod("secret/f", 0o600)
	secret := []string{"secret", "f", f.move(Note{Name: "secret/f", Why: Removed}).ID.String()}

	require.Equal(t, []string{"d", "secret"}, listed(t, tree, self))
	require.Equal(t, []string{"d"}, listed(t, tree, other))
	require.Equal(t, []string{one, two}, listed(t, tree, other, "d", "f"))
	require.Equal(t, "two", read(t, tree, other, "d", "f", two))
	for depth := range secret {
		_, err = tree.Stat(other, secret[:depth+1])
		require.ErrorIs(t, err, unix.ENOENT)
	}
	_, err = tree.Open(call(other), secret, unix.O_RDONLY)
	require.ErrorIs(t, err, unix.ENOENT)
	_, err = tree.Open(call(self), secret, unix.O_WRONLY)
	require.ErrorIs(t, err, unix.EROFS)
}

func TestFailedListsAUsersOwnFailures(t *testing.T) {
	f := newFixture(t)
	long := strings.Repeat("d/", 100) + "f"
	for _, name := range []string{"a/b", long, "write-only"} {
		f.write(name, "half of "+name)
		if name == "write-only" {
			f.chmod(name, 0o622)
		}
		f.move(Note{Name: name, Why: Failed, UID: other.UID})
	}
	good := f.add("a/b", Rewritten, "good")
	tree := f.remount().FailedTree()
	names := listed(t, tree, other)
	require.Len(t, names, 2)
	require.True(t, strings.HasSuffix(names[0], "Z-a%2Fb"), names[0])
	require.Equal(t, "half of a/b", read(t, tree, other, names[0]))
	require.Equal(t, "half of "+long, read(t, tree, other, names[1]))
	require.Empty(t, listed(t, tree, vfile.Caller{UID: other.UID + 1}))
	for _, name := range []string{failedName(good), good.ID.String() + "-..%2Fx", "x"} {
		_, err := tree.Stat(self, []string{name})
		require.ErrorIs(t, err, unix.ENOENT)
	}
}

func TestARunIsKeptAsLongAsVersionsAre(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.SaveRun(7, "../POST", []byte("record")))
	f.expireRuns(time.Now().Add(6 * 24 * time.Hour))
	require.Equal(t, []uint32{7}, f.RunOwners("../POST"))
	f.expireRuns(time.Now().Add(8 * 24 * time.Hour))
	_, err := f.LoadRun(7, "../POST")
	require.ErrorIs(t, err, unix.ENOENT)
}
