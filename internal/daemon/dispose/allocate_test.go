package dispose

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

const journal = ".dsfs/local/txn"

var job = Job{Job: store.Job{Name: "test", User: me, Umask: 0o027}}

func restored(name string) dataset.DD {
	return dataset.DD{Name: "MASTER", Dataset: name, Status: dataset.OLD, Normal: dataset.Keep, Abnormal: dataset.Restore}
}
func created(name string) dataset.DD {
	return dataset.DD{Name: "OUT", Dataset: name, Status: dataset.New, Normal: dataset.Keep, Abnormal: dataset.Delete}
}

func (b *bed) allocate(dds ...dataset.DD) *Allocation {
	a, err := b.Allocate(b.t.Context(), job, dds)
	require.NoError(b.t, err)
	return a
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		status           dataset.Status
		normal, abnormal dataset.Disposition
		before           string
		want             map[store.Outcome]string
	}{
		{dataset.OLD, dataset.Keep, dataset.Restore, "old", map[store.Outcome]string{store.Normal: "new", store.Abnormal: "old", store.Unstarted: "old"}},
		{dataset.OLD, dataset.Delete, dataset.Keep, "old", map[store.Outcome]string{store.Normal: absent, store.Abnormal: "new", store.Unstarted: "old"}},
		{dataset.SHR, dataset.Keep, dataset.Delete, "old", map[store.Outcome]string{store.Normal: "new", store.Abnormal: absent, store.Unstarted: "old"}},
		{dataset.New, dataset.Keep, dataset.Keep, absent, map[store.Outcome]string{store.Normal: "new", store.Abnormal: "new", store.Unstarted: absent}},
		{dataset.Mod, dataset.Keep, dataset.Restore, absent, map[store.Outcome]string{store.Normal: "new", store.Abnormal: absent, store.Unstarted: absent}},
	} {
		for outcome, want := range c.want {
			for _, crash := range []bool{false, true} {
				b, name := newBed(t), "not UTF-8 \xff%\n"
				if c.before != absent {
					b.write(name, c.before)
				}
				a := b.allocate(dataset.DD{Name: "F", Dataset: name, Status: c.status, Normal: c.normal, Abnormal: c.abnormal})
				if outcome != store.Unstarted {
					b.write(name, "new")
				}
				if crash && outcome != store.Unstarted { // once the outcome is journalled
					require.NoError(t, a.decide(outcome))
					b.crash(a)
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
		_, err := b.Allocate(t.Context(), job, []dataset.DD{created("out"), restored("f"), dd})
		require.ErrorContains(t, err, want)
	}
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := b.Allocate(interrupted, job, []dataset.DD{created("out"), restored("f")})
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
	require.NoError(t, a.End(store.Normal))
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
			require.NoError(t, a.End(store.Abnormal))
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
	require.NoError(t, a.End(store.Abnormal))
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
	err := a.End(store.Abnormal)
	require.ErrorContains(t, err, `DD MASTER: cannot restore "f"`)
	require.ErrorContains(t, err, "dsfs versions")
	require.NotErrorIs(t, err, txn.ErrUnfinished)
	assert.Equal(t, []string{"disposed: old"}, b.kept("f"))
	assert.Equal(t, absent, b.read("out"))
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
	b.Store.OnChange(func(_ string, step func() error) error {
		_, err := unix.Read(opens, make([]byte, 4096))
		require.NoError(t, err, "the archive is not yet flushed")
		return step()
	})
	require.NoError(t, a.End(store.Normal))
	assert.Equal(t, absent, b.read("in"))
}

func TestWhatAnAbnormalEndTakesAwayIsKept(t *testing.T) {
	b := newBed(t)
	b.write("f", "old")
	b.write("idle", "never changed")
	b.write("in", "the only copy")
	doomed := dataset.DD{Name: "IN", Dataset: "in", Status: dataset.OLD, Normal: dataset.Keep, Abnormal: dataset.Delete}
	a := b.allocate(restored("f"), restored("idle"), created("out"), doomed)
	b.write("f", "new")
	b.write("out", "a report")
	require.NoError(t, a.End(store.Abnormal))
	assert.Equal(t, []string{"failed: new"}, b.kept("f"))
	assert.Equal(t, []string{"failed: a report"}, b.kept("out"))
	assert.Equal(t, []string{"disposed: the only copy"}, b.kept("in"))
	assert.Empty(t, b.kept("idle"))
}

func TestANormalEndKeepsWhatARuleAsksFor(t *testing.T) {
	b := newBed(t)
	b.Keeps = func(name string) bool { return name != "plain" }
	var dds []dataset.DD
	for _, name := range []string{"plain", "ruled"} {
		b.write(name, "read once")
		dds = append(dds, dataset.DD{Name: "IN", Dataset: name, Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Keep})
	}
	require.NoError(t, b.allocate(dds...).End(store.Normal))
	assert.Empty(t, b.kept("plain"))
	assert.Equal(t, []string{"removed: read once"}, b.kept("ruled"))
}

func TestADatabaseGoesWithItsJournal(t *testing.T) {
	const database = "SQLite format 3\x00"
	b := newBed(t)
	b.write("db", database+"old")
	b.write("db-wal", "committed")
	b.write("notes", "no database")
	a := b.allocate(restored("db"), restored("notes"), created("new"))
	for _, name := range []string{"db", "db-wal", "db-journal", "db-shm", "new", "new-journal", "notes-journal"} {
		b.write(name, database+"new")
	}
	require.NoError(t, a.End(store.Abnormal))
	assert.Equal(t, []string{".dsfs", "db", "db-wal", "notes", "notes-journal"}, b.list("."))
	assert.Equal(t, "committed", b.read("db-wal"))
}

func TestOnlyANormalEndRollsIn(t *testing.T) {
	b := newBed(t)
	b.write("g/G0001V00", "")
	b.setAttr("g", dataset.LimitAttr, "3")
	b.setAttr("g", "user.dsfs.recfm", "vb")
	resolve := func(relative int) string {
		g, err := b.Store.Group(me, "g")
		require.NoError(t, err)
		name, err := g.Resolve(relative)
		require.NoError(t, err)
		return name
	}
	for _, abnormal := range []dataset.Disposition{dataset.Delete, dataset.Restore, dataset.Keep, dataset.Keep} {
		a := b.allocate(dataset.DD{Name: "OUT", Dataset: resolve(1), Status: dataset.New, Normal: dataset.Keep, Abnormal: abnormal})
		assert.Equal(t, "g/G0001V00", resolve(0))
		require.NoError(t, a.End(store.Abnormal))
		assert.Equal(t, "g/G0001V00", resolve(0))
	}
	require.NoError(t, b.allocate(created(resolve(1))).End(store.Normal))
	assert.Equal(t, "g/G0002V00", resolve(0))
	assert.Equal(t, []string{"G0001V00", "G0002V00", "G0002V00.failed", "G0002V00.failed.2"}, b.list("g"))
	assert.Equal(t, "vb", b.attr("g/G0002V00", "user.dsfs.recfm"))
	assert.Equal(t, absent, b.attr("g/G0002V00", dataset.LimitAttr))
}

func TestAStepsDispositionsAreUndoneWithItsAtomicJob(t *testing.T) {
	for _, crash := range []bool{false, true} {
		b := newBed(t)
		b.write("in", "the feed")
		b.write("dir/f", "old")
		atomic, step := job, job
		atomic.Atomic = true
		outer, err := b.Allocate(t.Context(), atomic, nil)
		require.NoError(t, err)
		step.Within = outer.Txn()
		consumed := dataset.DD{Name: "IN", Dataset: "in", Status: dataset.OLD, Normal: dataset.Delete, Abnormal: dataset.Keep}
		inner, err := b.Allocate(t.Context(), step, []dataset.DD{consumed, created("out"), restored("dir")})
		require.NoError(t, err)
		assert.Equal(t, []string{"dir"}, inner.Scope())
		require.NoError(t, inner.Txn().Remove("dir/f"))
		require.NoError(t, inner.End(store.Normal))
		assert.Equal(t, []string{".dsfs", "dir", "out"}, b.list("."))
		if crash {
			b.crash(outer)
		} else {
			require.NoError(t, outer.End(store.Abnormal))
		}
		assert.Equal(t, []string{".dsfs", "dir", "in"}, b.list("."))
		assert.Equal(t, "old", b.read("dir/f"))
		assert.Empty(t, b.list(journal))
	}
}
