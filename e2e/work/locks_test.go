package work_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestABusyItemTakesNoWorkerAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1")
	q.Write("f", "old\n")
	reader := q.Hold(rig.SHR, "f")
	q.add("echo new >f", "--old", "f")
	assert.Equal(t, q.name+"/1", q.AwaitWaiters("f", 1)[0].Job)
	q.add("echo free")
	assert.Equal(t, "free\n", q.do("wait-one").OK())
	assert.Equal(t, 1, q.status().Waiting)

	// A later reader does not pass it, though its worker is busy for a while.
	late := q.Queue("cat", "f")
	q.addGates("long")
	// Nothing shows when the runner has heard of the grant. If it has not, this gives it time.
	q.add("grep -q new " + q.Backing + "/f || sleep 5")
	q.addGates("behind")
	q.awaitStarted("long")
	reader.Release()
	q.AwaitWaiters("f", 1)
	q.open("long")
	assert.Equal(t, "new\n", late.Wait().OK())
	q.open("behind")
	q.do("sync").OK()
}

func TestItemsOnOneDatasetRunInOrderHoweverManyWait(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "3")
	holder, other := q.Hold(rig.OLD, "log"), q.Hold(rig.OLD, "other")
	q.Sh(`seq 300 | dsfs work queue $1 --old log --from - -- sh -c 'echo $0 >>log'`, q.name).OK()
	q.add("echo was busy", "--shr", "other")
	q.add("echo free", "--old", "free")
	assert.Equal(t, "free\n", q.do("wait-one").OK())
	other.Release()
	assert.Equal(t, "was busy\n", q.do("wait-one").OK())
	holder.Release()
	q.do("sync").OK()
	assert.Equal(t, q.Run("seq", "300").OK(), q.Read("log"))
}

func TestARunningItemMayOpenWhatAWaitingItemWasGranted(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"as a job": {"--old", "other"}, "holding nothing": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newSite(t).newQueue("-j", "1")
			holder := q.Hold(rig.OLD, "f")
			q.add("echo first", "--old", "f")
			q.add("cat f; echo second", flags...)
			q.AwaitWaiters("f", 2)
			holder.Release()
			assert.Equal(t, "second\nfirst\n", q.do("sync").OK())
		})
	}
}

func TestPauseClearAndCancelEndAnItemsWait(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	holder := q.Hold(rig.OLD, "f")
	q.add("true", "--old", "f")
	q.AwaitWaiters("f", 1)
	q.do("pause").OK()
	assert.Len(t, q.Locks(), 1)
	q.do("resume").OK()
	q.Run("dsfs", "cancel", q.AwaitWaiters("f", 1)[0].Token).OK()
	q.do("wait-one").Exits(1, "cancel")

	q.add("true", "--shr", "f")
	q.AwaitWaiters("f", 1)
	q.do("clear").OK()
	assert.Len(t, q.Locks(), 1)
	q.do("sync").OK()
	holder.Release()
}

func TestAnItemWhoseProgramIsBeingWrittenTakesNoWorker(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1")
	q.Write("script", "#!/bin/sh\necho script\n")
	require.NoError(t, os.Chmod(q.Path("script"), 0o755))
	editor := q.Hold(rig.OLD, "script")
	q.do("queue", "--", "./script").OK()
	q.add("echo other")
	assert.Equal(t, "other\n", q.do("wait-one").OK())
	editor.Release()
	assert.Equal(t, "script\n", q.do("sync").OK())
}

func TestATimeoutEndsAnExecThatWaits(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Shell = s.Env("GOMAXPROCS=1") // as on a host with one processor
	q := s.newQueue("-j", "1")
	q.Write("script", "#!/bin/sh\n")
	require.NoError(t, os.Chmod(q.Path("script"), 0o755))
	editor := q.Hold(rig.OLD, "script")
	q.Sh(`echo script | dsfs work queue $1 --timeout 0.3 --from - -- ./{}`, q.name).OK()
	q.do("sync").Exits(1, "timed out")
	editor.Release()
}

func TestTheRunnerInheritsNoHold(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`dsfs work new --name q 9>>f`).OK()
	s.Run("dsfs", "run", "--nowait", "--old", "f", "--", "true").OK()
	queue{s, "q"}.do("sync").OK()
	s.Unmount() // at once, since sync leaves nothing that uses the mount
}

func TestMapHoldsItsInputAndOutputAndPassesABusyOne(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("a", "a\n")
	s.Write("b", "b\n")
	writer := s.StartSh(`exec 9>a; echo half >&9; echo held; read -r _ || :; echo whole >&9`)
	writer.AwaitOutput("held")
	run := s.Start("dsfs", "map", "-j", "1", "--out", "{}.out", "a", "b", "--", "sh", "-c", "cat; gate $0", "{}")
	s.awaitStarted("b")
	assert.Equal(t, rig.SHR, s.AwaitHolders("b", 2)[0].Mode)
	assert.Equal(t, rig.OLD, s.AwaitHolders("b.out", 1)[0].Mode)
	assert.Equal(t, "a\nb\n", s.Run("ls", "-A").OK(), "no temporary output shows")
	s.open("all")
	writer.Release()
	run.Wait().OK()
	assert.Equal(t, "half\nwhole\n", s.Read("a.out"))
}

func TestMapWorksInsideAJobAndInsideAnItem(t *testing.T) {
	t.Parallel()
	const script = `dsfs map --in-place d/1 d/2 -- sed 's/$/+/' && dsfs map --split 2 --in-place d/1 -- sh -c 'cat d/1 >/dev/null; cat'`
	s := newSite(t)
	s.Write("d/1", "a\nb\n")
	s.Write("d/2", "c\n")
	job := s.Start("dsfs", "run", "--old", "d", "--", "sh", "-c", "gate job; "+script)
	s.awaitStarted("job")
	outsider := s.Queue("cat", "d/1")
	s.open("job")
	job.Wait().OK()
	assert.Equal(t, "a+\nb+\n", outsider.Wait().OK())

	q := s.newQueue("-j", "1")
	q.add(script, "--old", "d/1", "--old", "d/2")
	q.add(`q=$(dsfs work new); dsfs work queue $q --shr d/2 -- cat d/2; dsfs work sync $q`, "--old", "d/2")
	assert.Equal(t, "c++\n", q.do("sync").OK())
	assert.Equal(t, "a++\nb++\n", s.Read("d/1"))
}

func TestConcurrentMapsInPlaceLoseNoUpdate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range six {
		s.Write(name, "0\n")
	}
	const maps = 5
	var runs []*rig.Process
	for range maps {
		runs = append(runs, s.StartSh(`dsfs map --in-place ? -- awk '{ print $1 + 1 }'`))
	}
	for _, run := range runs {
		run.Wait().OK()
	}
	for _, name := range six {
		assert.Equal(t, strconv.Itoa(maps)+"\n", s.Read(name))
	}
}
