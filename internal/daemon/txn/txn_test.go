package txn

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// planted returns a world with some files, a transaction, and actors inside and outside that.
func planted(t *testing.T, o Options) (w *world, inside, outside actor) {
	t.Helper()
	w = newWorld(t)
	outside = actor{root: w.root}
	plant(t, outside)
	return w, actor{w.root, w.begin(o)}, outside
}

func (w *world) inode(name string) uint64 {
	st, err := w.store.Stat(name)
	require.NoError(w.t, err)
	return st.Ino
}

func TestOnlyAnUpdateCopies(t *testing.T) {
	w, a, _ := planted(t, Options{})
	inodes := map[uint64]bool{w.inode("a"): true, w.inode("b"): true, w.inode("d/a"): true}
	require.NoError(t, a.write("d/e/b", AtEnd, "more"))
	require.NoError(t, a.rename("d/e/b", "a", 0))
	require.NoError(t, a.remove("b"))
	require.NoError(t, a.rewrite("d/a", "new"))
	saved, err := filepath.Glob(filepath.Join(w.root, a.t.where(), "*"+oldSuffix))
	require.NoError(t, err)
	require.Len(t, saved, 3)
	for _, name := range saved {
		assert.True(t, inodes[w.inode(name[len(w.root)+1:])], "%s is a copy", name)
	}
}

func TestACommitKeepsWhatItReplacedAndNotItsOwnFiles(t *testing.T) {
	w, a, _ := planted(t, Options{Keep: true})
	require.NoError(t, a.rewrite("a", "new"))
	require.NoError(t, a.write("b", AtEnd, "more"))
	require.NoError(t, a.write("b", 0, "T"))
	require.NoError(t, a.remove("d/a"))
	require.NoError(t, a.put("scratch", "temporary"))
	require.NoError(t, a.remove("scratch"))
	result := w.commit(a.t)
	assert.Equal(t, []string{"rewritten: the old content of a"}, w.kept("a"))
	assert.Equal(t, []string{"updated: the old content of b"}, w.kept("b"))
	assert.Equal(t, []string{"removed: the old content of d/a"}, w.kept("d/a"))
	assert.Empty(t, w.kept("scratch"))
	assert.NotZero(t, result.Records[0].Version)
}

func TestARollbackKeepsWhatItTakesAwayUnderItsLastName(t *testing.T) {
	w, a, _ := planted(t, Options{})
	require.NoError(t, a.put("temp", "the only copy"))
	require.NoError(t, a.rename("temp", "a", 0))
	require.NoError(t, a.write("b", AtEnd, "a tail"))
	require.NoError(t, a.write("d/a", 0, "THE"))
	w.rollBack(a.t)
	assert.Equal(t, []string{"failed: the only copy"}, w.kept("a"))
	assert.Equal(t, []string{"failed: a tail"}, w.kept("b"))
	assert.Equal(t, []string{"failed: THE old content of d/a"}, w.kept("d/a"))
	assert.Empty(t, w.kept("temp"))
}

func TestARollbackErasesNoOutsidersChange(t *testing.T) {
	w, a, outsider := planted(t, Options{Tree: true})
	require.NoError(t, a.remove("a"))
	require.NoError(t, outsider.put("a", "the outsider's"))
	require.NoError(t, a.mkdir("logs"))
	require.NoError(t, a.put("logs/mine", "undone"))
	require.NoError(t, outsider.put("logs/kept", "a log"))
	require.NoError(t, a.write("b", AtEnd, ", half"))
	w.Spare("b", func() {})
	require.NoError(t, outsider.write("b", AtEnd, ", good"))
	require.NoError(t, os.Chtimes(outsider.path("e"), time.Time{}, time.Unix(1e9, 0)))
	require.NoError(t, a.put("e/mine", "undone"))
	require.NoError(t, outsider.put("e/theirs", "new"))

	result := w.rollBack(a.t)
	assert.Equal(t, []Left{{"b", string(errSpared)}, {"logs", string(errNotEmpty)}, {"a", string(errOccupied)}}, result.Left)
	assert.Equal(t, "the outsider's", w.read("a"))
	assert.Equal(t, []string{"disposed: the old content of a"}, w.kept("a"))
	assert.Equal(t, "the old content of b, half, good", w.read("b"))
	assert.NoFileExists(t, a.path("logs/mine"))
	info, err := os.Stat(a.path("e"))
	require.NoError(t, err)
	assert.Greater(t, info.ModTime().Unix(), int64(1e9), "the directory's time shows the outsider's file")
}

func TestRecoveryLeavesAFileThatChangedSinceTheCrash(t *testing.T) {
	w, a, outsider := planted(t, Options{Kind: Write})
	for _, name := range []string{"a", "b", "d/a"} {
		require.NoError(t, a.rewrite(name, "half"))
	}
	w.Lend(w.inode("d/a"))
	w.restart(false)
	time.Sleep((missedBeats + 1) * localBeat)
	require.NoError(t, outsider.rewrite("a", "repaired"))
	require.NoError(t, outsider.write("d/a", AtEnd, ", and a survivor's"))
	time.Sleep(20 * time.Millisecond)
	// A recovery that dies must pass on what it knew of the first crash.
	require.True(t, w.crashing(4, w.recover))
	w.restart(false)
	w.recover()
	assert.Equal(t, "repaired", w.read("a"))
	assert.Equal(t, []string{"disposed: the old content of a"}, w.kept("a"))
	assert.Equal(t, "the old content of b", w.read("b"))
	assert.Equal(t, "the old content of d/a", w.read("d/a"))
	assert.Contains(t, w.logged.String(), string(errChanged))
}

// failOn makes every step on a name fail, until the function that it returns is called.
func (w *world) failOn(name string) (mend func()) {
	w.store.OnChange(func(changed string, step func() error) error {
		if changed == name {
			return unix.EIO
		}
		return step()
	})
	return func() { w.store.OnChange(func(_ string, step func() error) error { return step() }) }
}

func TestOneFileThatCannotBeUndoneStaysHeld(t *testing.T) {
	w, a, outsider := planted(t, Options{Tree: true})
	require.NoError(t, a.rewrite("a", "half"))
	require.NoError(t, a.rename("d", "moved", 0))
	require.NoError(t, a.rewrite("moved/a", "half"))
	require.NoError(t, a.rewrite("b", "half"))
	for range 2 { // the second mount must not undo again what the first has released
		w.restart(false)
		w.failOn("moved/a")
		w.recover()
		assert.Equal(t, []string{"d", "moved", "moved/a"}, w.Held())
		assert.Equal(t, "the old content of b", w.read("b"))
		require.NoError(t, outsider.write("a", AtEnd, "!"))
	}
	assert.Contains(t, w.logged.String(), "stay held")

	released := make(chan struct{})
	w.failOn("")
	w.SetHolder(func([]string) func() { return func() { close(released) } }, nil)
	select {
	case <-released:
	case <-time.After(time.Minute):
		t.Fatal("it was not tried again")
	}
	assert.Equal(t, "the old content of a!!", w.read("a"))
	assert.Equal(t, "the old content of d/a", w.read("d/a"))
	w.requireEmptyJournal()
}

func TestAStepThatCannotBeUndoneDoomsItsTransaction(t *testing.T) {
	w, a, _ := planted(t, Options{})
	step, err := a.t.Step()
	require.NoError(t, err)
	require.NoError(t, actor{w.root, step}.rewrite("a", "half"))
	mend := w.failOn("a")
	_, err = step.Rollback(w.ThroughMount)
	require.ErrorIs(t, err, unix.EIO)
	_, err = a.t.Commit()
	require.ErrorContains(t, err, "a step could not be rolled back")
	mend()
	w.rollBack(a.t)
	assert.Equal(t, "the old content of a", w.read("a"))
}

func TestStepsSideBySideRollBackAlone(t *testing.T) {
	w, a, _ := planted(t, Options{Tree: true})
	var steps sync.WaitGroup
	for i := range 8 {
		steps.Go(func() {
			step, err := a.t.Step()
			if !assert.NoError(t, err) {
				return
			}
			for n := range 20 {
				_ = actor{w.root, step}.put(fmt.Sprint("e/", i, "-", n), "new") // the files are counted below
			}
			if i%2 == 0 {
				_, err = step.Commit()
			} else {
				_, err = step.Rollback(nil)
			}
			assert.NoError(t, err)
		})
	}
	steps.Wait()
	w.commit(a.t)
	made, _ := filepath.Glob(a.path("e/*"))
	kept, _ := filepath.Glob(a.path("e/[0246]-*"))
	assert.Len(t, kept, 80)
	assert.Equal(t, kept, made)
}

func TestRecordsFollowAnOutsidersRenameOfADirectory(t *testing.T) {
	for n, crashed := 1, true; crashed; n++ {
		w, a, _ := planted(t, Options{})
		require.NoError(t, a.rewrite("d/e/b", "half"))
		name := "d/e/b"
		crashed = w.crashing(n, func() {
			require.NoError(t, w.RenameDirectory(nil, "d", "moved", false, func() error {
				name = "moved/e/b"
				return os.Rename(a.path("d"), a.path("moved"))
			}))
		})
		w.restart(true)
		w.recover()
		assert.Equal(t, "the old content of d/e/b", w.read(name), "crash %d", n)
	}
}

func TestACommitInItsFlushSurvivesTheDaemonButNotTheHost(t *testing.T) {
	for realm, want := range map[string]string{"": "new", "another boot": "the old content of a"} {
		w, a, _ := planted(t, Options{})
		require.NoError(t, a.rewrite("a", "new"))
		_, err := a.t.close()
		require.NoError(t, err)
		w.restart(false)
		w.Handle(Job, Handler{Stop: func(t *Txn, _ string) { t.header.Realm += realm }})
		w.recover()
		assert.Equal(t, want, w.read("a"))
	}
}

func TestAPowerCutLosesNoVersionOfAFinalTransaction(t *testing.T) {
	w, a, _ := planted(t, Options{Kind: Write, Keep: true, Final: true})
	require.NoError(t, a.rewrite("a", "new"))
	require.NoError(t, unix.Ftruncate(a.t.log.fd, 0)) // it was never flushed
	w.restart(false)
	w.recover()
	assert.Equal(t, "new", w.read("a"))
	assert.Equal(t, []string{"rewritten: the old content of a"}, w.kept("a"))
	w.requireEmptyJournal()
}

func TestAWriteInAReusedDirectoryIsRecoveredAlone(t *testing.T) {
	w, a, _ := planted(t, Options{Kind: Write})
	require.NoError(t, a.rewrite("a", "new"))
	w.commit(a.t)
	require.Len(t, w.spareDirs, 1)
	a.t = w.begin(Options{Kind: Write})
	require.Empty(t, w.spareDirs)
	require.NoError(t, a.rewrite("b", "half"))
	w.restart(true)
	w.recover()
	assert.Equal(t, "new, the old content of b", w.read("a")+", "+w.read("b"))
	w.requireEmptyJournal()
}

func TestADamagedLogChangesNothingAndKeepsTheOldContent(t *testing.T) {
	for _, text := range []string{
		"", "{\n", "{}\n", `{"kind":"job"}` + "\n{\n{}\n",
		`{"kind":"job"}` + "\n" + `{"op":"created","name":".dsfs/format"}` + "\n",
		`{"kind":"job"}` + "\n" + `{"op":"removed","name":"a","step":3}` + "\n",
	} {
		w, a, _ := planted(t, Options{})
		require.NoError(t, a.rewrite("a", "half"))
		log := a.path(a.t.where() + "/running@")
		w.restart(false)
		require.NoError(t, os.Remove(log))
		require.NoError(t, os.WriteFile(log, []byte(text), 0o600))
		w.recover()
		assert.Equal(t, "half", w.read("a"))
		assert.Equal(t, "the old content of a", w.read(a.t.where()+"/0.old"))
		assert.Contains(t, w.logged.String(), a.t.where(), "%q", text)
	}
}

// mountTmpfs needs root.
func mountTmpfs(t *testing.T, dir, options string) {
	t.Helper()
	if testing.Short() || os.Geteuid() != 0 {
		t.Skip("it mounts a filesystem")
	}
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

func TestARollbackNeedsNoFreeSpace(t *testing.T) {
	root := t.TempDir()
	mountTmpfs(t, root, "size=1m,nr_inodes=200")
	w := openWorld(t, root, store.Options{})
	outsider := actor{root: root}
	plant(t, outsider)
	before := describeTree(t, root, false)
	a := actor{root, w.begin(Options{Tree: true})}
	require.NoError(t, a.rewrite("a", "half"))
	require.NoError(t, a.write("b", 0, "half"))
	require.NoError(t, a.write("d/a", AtEnd, "half"))
	require.NoError(t, a.remove("d/e/b"))
	require.NoError(t, a.remove("d/e"))
	require.NoError(t, a.put("new", "half"))
	for i := 0; outsider.put(".dsfs/filler"+strconv.Itoa(i), string(make([]byte, 8192))) == nil || i < 200; {
		i++
	}
	w.rollBack(a.t)
	assert.Equal(t, before, describeTree(t, root, false))
}

func TestAnotherFilesystemWithinTheStore(t *testing.T) {
	w := newWorld(t)
	inner := filepath.Join(w.root, "inner")
	mountTmpfs(t, inner, "")
	plant(t, actor{root: inner})
	require.NoError(t, os.Symlink("a", inner+"/link"))
	before := describeTree(t, inner, true)
	a := actor{w.root, w.begin(Options{Tree: true})}
	require.NoError(t, a.rewrite("inner/a", "half"))
	require.NoError(t, a.rename("inner/b", "inner/d/a", 0))
	for _, name := range []string{"link", "e", "d/e/b"} {
		require.NoError(t, a.remove("inner/"+name))
	}
	require.NoError(t, a.put("inner/new", "half"))
	assert.Empty(t, w.rollBack(a.t).Left)
	assert.Equal(t, before, describeTree(t, inner, true))

	a.t = w.begin(Options{})
	require.NoError(t, a.put("inner/new", "half"))
	w.restart(false)
	var flushed int
	w.Handle(Job, Handler{Prepare: func(t *Txn) { flushed = len(t.foreign) }})
	w.recover()
	assert.Equal(t, 1, flushed, "recovery must flush the other filesystem too")
}

func TestACommitFlushesAChangedFileThatHasOnlyAnotherNameLeft(t *testing.T) {
	_, a, outside := planted(t, Options{})
	require.NoError(t, os.Link(outside.path("a"), outside.path("link")))
	require.NoError(t, a.write("a", AtEnd, "more"))
	require.Equal(t, []string{"a"}, a.t.changedNames())
	require.NoError(t, a.remove("a"))
	assert.Nil(t, a.t.changedNames())
}

var files = flag.Int("txn.files", 10_000, "how many files BenchmarkManyFiles makes")

// BenchmarkManyFiles gives the time of a transaction that creates files, and of its
// rollback, as ratios to creating them plainly and flushing.
func BenchmarkManyFiles(b *testing.B) {
	var plain, created, undone time.Duration
	for b.Loop() {
		w := openWorld(b, b.TempDir(), store.Options{})
		fill := func(a actor, dir string) time.Duration {
			start := time.Now()
			require.NoError(b, a.mkdir(dir))
			for i := range *files {
				require.NoError(b, a.put(dir+"/"+strconv.Itoa(i), "content"))
			}
			require.NoError(b, w.begin(Options{}).flushAll())
			return time.Since(start)
		}
		plain += fill(actor{root: w.root}, "plain")
		t := w.begin(Options{Tree: true})
		created += fill(actor{w.root, t}, "atomic")
		start := time.Now()
		w.rollBack(t)
		undone += time.Since(start)
	}
	b.ReportMetric(float64(created)/float64(plain), "create/plain")
	b.ReportMetric(float64(undone)/float64(plain), "rollback/plain")
}
