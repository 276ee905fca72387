package store

import (
	"os"
	"path"
	"strings"
	"testing"

	"dsfs/dataset"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestRecoveryInstallsNoDamagedCopy(t *testing.T) {
	for name, c := range map[string]struct {
		damage func(saved string) error
		want   string
	}{
		"short":        {func(saved string) error { return os.Truncate(saved, 1) }, "1 bytes in place of 3"},
		"altered":      {func(saved string) error { return os.WriteFile(saved, []byte("odd"), 0o600) }, "altered"},
		"missing":      {os.Remove, "missing"},
		"no directory": {func(saved string) error { return os.RemoveAll(path.Dir(saved)) }, "missing"},
	} {
		for _, outcome := range []Outcome{running, Abnormal} {
			t.Run(name+"/"+string(outcome), func(t *testing.T) {
				b := newBed(t)
				b.write("f", "old")
				a := b.allocate(restored("f"), created("out"))
				b.write("f", "torn")
				require.NoError(t, a.record(outcome))
				require.NoError(t, c.damage(b.path(".dsfs/"+a.dir+"/saved/0")))
				b.restart()
				var got Recovered
				OnRecovered(b.Store, func(r Recovered) { got = r })

				err := b.Recover("a", func(Job) {}, nil)
				require.ErrorContains(t, err, c.want)
				require.NotErrorIs(t, err, ErrUnfinished)
				assert.Equal(t, "torn", b.read("f"))
				assert.Equal(t, map[string]dataset.Effect{"f": dataset.Failed, "out": dataset.Deleted}, got.Effects)
				assert.Len(t, b.list(".dsfs/"+keptDir), 1)
			})
		}
	}
}

func TestAMissingCopyIsNoticedThoughTheIntentDoesNotDescribeIt(t *testing.T) {
	b := newBed(t)
	b.write("f", "torn")
	b.write(journal+"/1/running@", `{"datasets":[{"dd":"F","name":"f","normal":"keep","abnormal":"restore"}]}`)
	require.ErrorIs(t, b.Recover("a", func(Job) {}, nil), errCopyMissing)
}

func TestCopiesOfAnySizePassTheirCheck(t *testing.T) {
	for _, size := range []int{0, 1, sampleSize, sampleBlocks * sampleSize, sampleBlocks*sampleSize + 1, 9_000_001} {
		b, old := newBed(t), strings.Repeat("x", size)
		b.write("f", old)
		a := b.allocate(restored("f"))
		b.write("f", "torn")
		require.NoError(t, a.End(Abnormal))
		assert.Len(t, b.read("f"), size)
	}
}

func TestAnIntentThatMakesNoSenseStopsRecovery(t *testing.T) {
	for _, intent := range []string{
		"", "{}", "null", `{"datasets":[{}]}`,
		`{"datasets":[{"dd":"F","name":"f","normal":"keep"}]}`,
		`{"datasets":[{"dd":"F","name":".dsfs/format","normal":"keep","abnormal":"delete"}]}`,
	} {
		b := newBed(t)
		b.write(journal+"/1/running@", intent)
		b.write(journal+"/1/saved/0", "the only good copy")
		b.restart()
		err := b.Recover("a", func(Job) {}, nil)
		require.ErrorIs(t, err, ErrUnfinished, intent)
		require.ErrorContains(t, err, journal+"/1")
		assert.Equal(t, "the only good copy", b.read(journal+"/1/saved/0"))

		require.NoError(t, os.RemoveAll(b.path(journal+"/1")))
		require.NoError(t, b.Recover("a", func(Job) {}, nil), "the remedy")
	}
}

func TestASquashedOwnerLeavesNoStateDir(t *testing.T) {
	daemonUID++ // so that what it creates seems to belong to someone else
	defer func() { daemonUID-- }()
	dir := t.TempDir()
	_, err := Open(dir, Options{})
	require.ErrorContains(t, err, "no_root_squash")
	assert.NoDirExists(t, path.Join(dir, dataset.StateDir))
}

// A full XFS disk refuses to make even a directory that was just removed.
func TestOpeningAgainMakesNothing(t *testing.T) {
	b := newBed(t)
	b.write(".dsfs/local/tmp/left over", "")
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(watch)
	for _, dir := range []string{".dsfs", ".dsfs/local"} {
		_, err = unix.InotifyAddWatch(watch, b.path(dir), unix.IN_CREATE)
		require.NoError(t, err)
	}
	b.restart()
	_, err = unix.Read(watch, make([]byte, 4096))
	require.ErrorIs(t, err, unix.EAGAIN)
	assert.Empty(t, b.list(".dsfs/local/tmp"))
}

func TestWhatIsTrustedIsOnTheDisk(t *testing.T) {
	b := newBed(t)
	dirty := func(name string) uint64 {
		f, err := os.Open(b.path(name))
		require.NoError(t, err)
		defer f.Close()
		var stat unix.Cachestat_t
		if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &stat, 0); err != unix.ENOSYS { // before Linux 6.5
			require.NoError(t, err)
		}
		return stat.Dirty
	}
	b.write("tree/sub/f", "")
	a := b.allocate(dataset.DD{Name: "TREE", Dataset: "tree", Status: dataset.OLD, Normal: dataset.Keep, Abnormal: dataset.Keep}, created("out"))
	b.write("tree/sub/f", "written beneath a directory DD")
	require.NoError(t, a.End(Normal))
	assert.Zero(t, dirty("tree/sub/f"))

	temp, err := b.CreateTemp(me, b.root, 0o600)
	require.NoError(t, err)
	defer temp.Discard()
	_, err = unix.Write(temp.FD, []byte("a new output"))
	require.NoError(t, err)
	require.NoError(t, temp.Publish(me, "new", false, func(step func() error) error {
		require.NoError(t, step())
		assert.Zero(t, dirty("new"))
		return nil
	}))
}
