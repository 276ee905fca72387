package ctl

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset"
)

// plainMount returns a directory that has some files, and makes it the working directory.
func plainMount(t *testing.T, files map[string]string) *Mount {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Chdir(root)
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
	}
	return &Mount{Root: root}
}

func TestAPathLeadsToTheDatasetThatAnOpenWouldReach(t *testing.T) {
	m := plainMount(t, map[string]string{"a/b/f": ""})
	for link, target := range map[string]string{"deep": "a/b", "dangling": "a/new", "absolute": m.Path("a/b/f"), "loop": "loop"} {
		require.NoError(t, os.Symlink(target, link))
	}
	for _, m := range []*Mount{m, {Root: m.Root, inspecting: true}} {
		for path, want := range map[string]string{".": ".", "deep/../x/y": "a/x/y", "dangling": "a/new", "absolute": "a/b/f"} {
			name, err := m.Resolve(path)
			require.NoError(t, err, path)
			assert.Equal(t, want, name)
		}
		for _, path := range []string{"", "..", "loop"} {
			_, err := m.Resolve(path)
			require.Error(t, err, path)
		}
	}
}

func TestTheInnermostMountHoldsAPath(t *testing.T) {
	m := plainMount(t, nil)
	mounts := []*mountinfo.Info{{Mountpoint: m.Path("a/b")}, {Mountpoint: m.Path("a")}}
	for path, want := range map[string]string{"a/b/f": "a/b", "a/bc": "a"} {
		found, err := holding(mounts, path, false)
		require.NoError(t, err)
		assert.Equal(t, m.Path(want), found.Root)
	}
	_, err := Find("", "ab")
	require.ErrorContains(t, err, "is not in a dsfs mount")
}

func TestHoldTellsGenerationsFromNamesThatLookLikeThem(t *testing.T) {
	m := plainMount(t, map[string]string{"photo(0)": ""})
	var spec JobSpec
	require.NoError(t, m.Hold(&spec, dataset.SHR, []string{"photo(0)", "g(-1)", "g(*)", "copy(1)"}))
	require.NoError(t, m.Hold(&spec, dataset.OLD, []string{"f"}))
	assert.Equal(t, []Text{"photo(0)", "g", "copy(1)"}, spec.SHR)
	assert.Equal(t, []Text{"f"}, spec.OLD)
	require.Len(t, spec.DDs, 1)
	assert.Equal(t, Ref{Dataset: "g", Generation: new(-1)}, spec.DDs[0].Ref)
}

func TestCheckDDs(t *testing.T) {
	dd := func(status dataset.Status, ref Ref) DD {
		return DD{Name: "A", Ref: ref, Status: status, Normal: dataset.Keep, Abnormal: dataset.Keep}
	}
	require.NoError(t, CheckDDs([]DD{dd(dataset.SHR, Ref{}), dd(dataset.OLD, Ref{All: true}), {}}))
	for want, dds := range map[string][]DD{
		"given twice":      {dd(dataset.SHR, Ref{}), dd(dataset.Mod, Ref{})},
		"(*) is read-only": {dd(dataset.New, Ref{All: true})},
		"is (+1)":          {dd(dataset.New, Ref{Generation: new(0)})},
		"4096":             make([]DD, maxDDs+1),
	} {
		require.ErrorContains(t, CheckDDs(dds), want)
	}
}

func TestTheTablesAreRead(t *testing.T) {
	m := plainMount(t, map[string]string{
		".ctl/status": "pid: 7\nbacking: /a: b\n", ".ctl/stat/f": `{"inode":5}`, ".ctl/command": "",
		".ctl/locks.json": `[{"qname":"SYSDSN","rname":"a/b"}]`,
	})
	status, err := m.Status()
	require.NoError(t, err)
	assert.Equal(t, "/a: b", status["backing"])
	id, err := m.Identify("f")
	require.NoError(t, err)
	assert.EqualValues(t, 5, id.Inode)
	locks, err := m.Locks()
	require.NoError(t, err)
	assert.Equal(t, "a/b", locks[0].Resource())
	assert.True(t, locks[0].Touches("a"))
	assert.False(t, locks[0].Touches("a/bc"))
	require.ErrorContains(t, Explain(syscall.ENOTCONN), "dsfs mount")
}

func TestUsersTextCannotDriveATerminal(t *testing.T) {
	for text, want := range map[string][2]string{
		"plain":    {"plain", "plain"},
		"it's so":  {`"it's so"`, `'it'\''s so'`},
		"\x1b\xff": {`"\x1b\xff"`, `$'\x1b\xff'`},
		"":         {`""`, `''`},
	} {
		assert.Equal(t, want, [2]string{Quote(text), ShellWord(text)})
	}
	assert.Equal(t, []Text{"", "\xff"}, []Text{Exact("é"), Exact("\xff")})
}
