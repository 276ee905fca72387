package store

import (
	"context"
	"os"
	"testing"
	"time"

	"dsfs/dataset"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const journal = ".dsfs/local/journal"

var job = Job{Name: "test", User: me, Umask: 0o027}

func restored(name string) dataset.DD {
	return dataset.DD{Name: "MASTER", Dataset: name, Status: dataset.OLD, Normal: dataset.Keep, Abnormal: dataset.Restore}
}
func created(name string) dataset.DD {
	return dataset.DD{Name: "OUT", Dataset: name, Status: dataset.New, Normal: dataset.Keep, Abnormal: dataset.Delete}
}

func (b *bed) allocate(dds ...dataset.DD) *Allocation {
	a, err := Allocate(b.t.Context(), b.Store, job, dds, nil)
	require.NoError(b.t, err)
	return a
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		status           dataset.Status
		normal, abnormal dataset.Disposition
		before           string
		want             map[Outcome]string
	}{
		{dataset.OLD, dataset.Keep, dataset.Restore, "old", map[Outcome]string{Normal: "new", Abnormal: "old", Unstarted: "old"}},
		{dataset.OLD, dataset.Delete, dataset.Keep, "old", map[Outcome]string{Normal: absent, Abnormal: "new", Unstarted: "old"}},
		{dataset.SHR, dataset.Keep, dataset.Delete, "old", map[Outcome]string{Normal: "new", Abnormal: absent, Unstarted: "old"}},
		{dataset.New, dataset.Keep, dataset.Keep, absent, map[Outcome]string{Normal: "new", Abnormal: "new", Unstarted: absent}},
		{dataset.Mod, dataset.Keep, dataset.Restore, absent, map[Outcome]string{Normal: "new", Abnormal: absent, Unstarted: absent}},
	} {
		for outcome, want := range c.want {
			for _, crash := range []bool{false, true} {
				b, name := newBed(t), "not UTF-8 \xff%\n"
				if c.before != absent {
					b.write(name, c.before)
				}
				a := b.allocate(dataset.DD{Name: "F", Dataset: name, Status: c.status, Normal: c.normal, Abnormal: c.abnormal})
				if outcome != Unstarted {
					b.write(name, "new")
				}
				if crash { // once the outcome is journalled
					require.NoError(t, a.record(outcome))
					b.restart()
					require.NoError(t, b.Recover("a", func(Job) {}, nil))
				} else {
					require.NoError(t, a.End(outcome))
				}
				assert.Equal(t, want, b.read(name), "%v, %s, crash: %t", c, outcome, crash)
				assert.Empty(t, b.list(journal))
			}
		}
	}
}

func TestARefusedJobLeavesNothingBehind(t *testing.T) {
	b := newBed(t)
	b.write("f", "old")
	b.write("dir/f", "")
	for want, dd := range map[string]dataset.DD{
		`DD X: "f" already exists`:            {Name: "X", Dataset: "f", Status: dataset.New, Normal: dataset.Keep, Abnormal: dataset.Delete},
		`DD X: "none" does not exist`:         {Name: "X", Dataset: "none", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Delete},
		`DD X: the directory "none" does not`: {Name: "X", Dataset: "none/f", Status: dataset.Mod, Normal: dataset.Keep, Abnormal: dataset.Keep},
		`DD X: "dir" is not a regular file`:   {Name: "X", Dataset: "dir", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Keep},
		`DD X: DD OUT also creates`:           {Name: "X", Dataset: "out", Status: dataset.New, Normal: dataset.Keep, Abnormal: dataset.Delete},
		`DD X: DD MASTER gives "f" other`:     {Name: "X", Dataset: "f", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Keep},
		`DD X: ".dsfs/format" is in .dsfs`:    {Name: "X", Dataset: ".dsfs/format", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Delete},
		`DD X: the normal disposition is`:     {Name: "X", Dataset: "f", Status: dataset.OLD, Normal: dataset.Restore, Abnormal: dataset.Keep},
	} {
		_, err := Allocate(t.Context(), b.Store, job, []dataset.DD{created("out"), restored("f"), dd}, nil)
		require.ErrorContains(t, err, want)
	}
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Allocate(interrupted, b.Store, job, []dataset.DD{created("out"), restored("f")}, nil)
	require.ErrorIs(t, err, context.Canceled)

	assert.Equal(t, []string{".dsfs", "dir", "f"}, b.list("."))
	assert.Equal(t, "old", b.read("f"))
	assert.Empty(t, b.list(journal))
}

func TestTwoDDsMayAppendToOneNewDataset(t *testing.T) {
	b := newBed(t)
	a := b.allocate(dataset.DD{Name: "OUT", Dataset: "log", Status: dataset.Mod, Normal: dataset.Keep, Abnormal: dataset.Keep}, dataset.DD{Name: "ERR", Dataset: "log", Status: dataset.Mod, Normal: dataset.Keep, Abnormal: dataset.Keep})
	assert.Equal(t, []string{"log"}, a.Datasets())
	assert.EqualValues(t, 0o640, b.stat("log").Mode&0o777)
	require.NoError(t, a.End(Normal))
}

func TestRestoreUndoesAnyDamage(t *testing.T) {
	for name, damage := range map[string]func(b *bed) error{
		"truncated":         func(b *bed) error { return os.Truncate(b.path("dir/f"), 0) },
		"renamed":           func(b *bed) error { return os.Rename(b.path("dir/f"), b.path("g")) },
		"directory removed": func(b *bed) error { return os.RemoveAll(b.path("dir")) },
		"relabelled":        func(b *bed) error { return unix.Removexattr(b.path("dir/f"), "user.dsfs.recfm") },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.write("dir/f", "old")
			b.setAttr("dir/f", "user.dsfs.recfm", "u")
			require.NoError(t, os.Chtimes(b.path("dir/f"), time.Time{}, time.Unix(1e9, 5)))
			before := b.stat("dir/f")
			a := b.allocate(restored("dir/f"))
			require.NoError(t, damage(b))
			require.NoError(t, a.End(Abnormal))
			assert.Equal(t, "old", b.read("dir/f"))
			assert.Equal(t, "u", b.attr("dir/f", "user.dsfs.recfm"))
			assert.Equal(t, before.Mode, b.stat("dir/f").Mode)
			assert.Equal(t, before.Mtim, b.stat("dir/f").Mtim)
		})
	}
}

func TestRestoreKeepsHardLinksAndHoles(t *testing.T) {
	b := newBed(t)
	b.write("f", "old")
	require.NoError(t, os.Truncate(b.path("f"), 8<<20))
	require.NoError(t, os.Link(b.path("f"), b.path("link")))
	before := b.read("f")
	a := b.allocate(restored("f"))
	b.write("f", "new")
	require.NoError(t, a.End(Abnormal))
	assert.Equal(t, before, b.read("link"))
	assert.Equal(t, b.stat("link").Ino, b.stat("f").Ino)
	assert.Less(t, b.stat("f").Blocks*512, int64(1<<20))
}

func TestContentThatCannotBeRestoredIsKept(t *testing.T) {
	b := newBed(t)
	b.write("f", "old")
	a := b.allocate(restored("f"), created("out"))
	require.NoError(t, os.Remove(b.path("f")))
	b.write("f/now a directory", "")
	kept := ".dsfs/" + a.keptName(0)
	err := a.End(Abnormal)
	require.ErrorContains(t, err, `DD MASTER: cannot restore "f"`)
	require.ErrorContains(t, err, kept)
	require.NotErrorIs(t, err, ErrUnfinished)
	b.restart()
	assert.Equal(t, "old", b.read(kept))
	assert.Equal(t, absent, b.read("out"))
	assert.Empty(t, b.list(journal))
}

// Were its holds released, the next mount would undo the jobs that came after.
func TestARefusedJobThatIsStuckInTheJournalCanStillBeEnded(t *testing.T) {
	b := newBed(t)
	var obstacle string
	b.OnChange(func(string, func() error) error {
		obstacle = b.path(journal + "/" + b.list(journal)[0] + "/unstarted@")
		require.NoError(t, os.Mkdir(obstacle, 0o700))
		return unix.ENOSPC
	})
	a, err := Allocate(t.Context(), b.Store, job, []dataset.DD{created("out")}, nil)
	require.ErrorIs(t, err, ErrUnfinished)
	require.NotNil(t, a)
	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, a.End(Unstarted))
	assert.Empty(t, b.list(journal))
}

func TestEveryOutputIsFlushedBeforeAnInputIsDeleted(t *testing.T) {
	b := newBed(t)
	b.write("in", "the only copy")
	b.write("archive", "")
	a := b.allocate(dataset.DD{Name: "IN", Dataset: "in", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Keep}, dataset.DD{Name: "OUT", Dataset: "archive", Status: dataset.Mod, Normal: dataset.Keep, Abnormal: dataset.Keep})
	b.write("archive", "the only copy")

	// An fsync leaves no trace on every filesystem, but the open for it does.
	opens, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(opens)
	_, err = unix.InotifyAddWatch(opens, b.path("archive"), unix.IN_OPEN)
	require.NoError(t, err)
	b.OnChange(func(_ string, step func() error) error {
		_, err := unix.Read(opens, make([]byte, 4096))
		require.NoError(t, err, "the archive is not yet flushed")
		return step()
	})
	require.NoError(t, a.End(Normal))
	assert.Equal(t, absent, b.read("in"))
}
