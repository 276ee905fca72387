package work_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAKilledRunnerStopsItsItemsAndFailsItsWaiters(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			q := newSite(t).newQueue("-j", "2")
			q.add("setsid gate escaped & gate item", "--old", "f")
			q.add("true", "--old", "f")
			pids := []int{q.pid("escaped"), q.pid("item")}
			q.do("pause", "--timeout", "0").Exits(75)
			waiter := q.start("sync")
			q.await("the waiter", func(s status) bool { return s.Waiting == 1 })
			runner := q.status().PID
			require.NoError(t, syscall.Kill(runner, sig))

			reason := fmt.Sprintf("its runner (pid %d) was killed", runner)
			waiter.Wait().Exits(1, reason)
			q.AwaitIdle()
			assert.False(t, rig.Alive(pids[0]) || rig.Alive(pids[1]), "the holds outlast the processes")
			q.awaitNoQueues()
			q.do("wait-one").Exits(1, reason)
			q.awaitNoTemporaries()
		})
	}
}

func TestAKilledWorkerFailsOnlyItsItem(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1", "--setup", `echo set up; echo kept >"$DSFS_WORKER_DIR/state"`)
	q.add(`setsid gate escaped & until [ -s "$GATES/started" ]; do sleep 0.01; done; kill -KILL $PPID; sleep 600`, "--old", "f")
	q.add(`cat "$DSFS_WORKER_DIR/state"`, "--old", "f")
	assert.Equal(t, "set up\nkept\n", q.do("sync").Exits(1, "item 1", "its worker", "died", "1 of 2 items failed").Stdout)
	assert.False(t, rig.Alive(q.pid("escaped")))
	q.awaitNoTemporaries()
}

func TestADeadDaemonStopsQueuesAndMaps(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("in", "old\n")
	q := s.newQueue()
	q.add("gate item", "--old", "f")
	run := s.Start("dsfs", "map", "--in-place", "in", "--", "sh", "-c", "echo half; gate map")
	pids := []int{s.pid("item"), s.pid("map"), q.status().PID}
	waiter := q.start("sync")
	q.await("the waiter", func(s status) bool { return s.State == "closed" })
	s.KillDaemon()
	waiter.Wait().Exits(1, "daemon has stopped")
	run.Wait().Exits(1, "daemon has stopped", "--resume")
	s.awaitDeath(pids...)
	s.awaitNoTemporaries()
	s.Remount()
	assert.Equal(t, "old\n", s.Read("in"))
}

func TestAStoppedRunnerDoesNotHangTheList(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	runner := q.status().PID
	q.freeze(runner)
	assert.Equal(t, "silent", q.queues()[0].State)
	require.NoError(t, syscall.Kill(runner, syscall.SIGCONT))
	q.do("sync").OK()
}

func TestAFullDiskFailsTheItemAndPublishesNothing(t *testing.T) {
	t.Parallel()
	// The command ignores its own errors, as many do.
	const flood = `if [ $0 = big ]; then head -c 8M /dev/zero; fi; cat; exit 0`
	rig.Options{Backing: rig.Tmpfs(t, "2m")}.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		s.AllowLog("the history is losing entries") // it may write while the disk is full
		for _, name := range []string{"big", "small", "big.out"} {
			s.Write(name, name+"\n")
		}
		s.mapCommand("-j", "1", "--out", "{}.out", "big", "small", "--", "sh", "-c", flood, "{}").
			Exits(1, "item 1 (big) failed: cannot write big.out: no space left on device")
		assert.Equal(t, "big.out\n", s.Read("big.out"))
		assert.Equal(t, []string{"big", "big.out", "small", "small.out"}, s.stored())

		cramped := s.Env("TMPDIR=" + rig.Tmpfs(t, "1m"))
		r := cramped.Run("dsfs", "map", "-j", "1", "big", "small", "--", "sh", "-c", flood, "{}").Exits(1, "item 1 (big)", "no space left", "TMPDIR")
		assert.Equal(t, "small\n", r.Stdout)
		cramped.Run("dsfs", "map", "--split", "1M", "--in-place", "big", "--", "sh", "-c", flood, "{}").Exits(1, "no space left", "TMPDIR")
		assert.Equal(t, "big\n", s.Read("big"))
		s.Run("rm", "small.out").OK()
	})
}

func TestCollectedOutputGivesItsSpaceBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Env("TMPDIR=" + rig.Tmpfs(t, "1m")).Sh(`q=$(dsfs work new -j 1)
		for size in 700k 700k $(yes 50k | head -30); do
			dsfs work queue $q -- head -c $size /dev/zero; dsfs work wait $q >/dev/null
		done
		dsfs work sync $q`).OK()
}

func TestAnInterruptedMapResumesExactlyWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			for _, name := range six {
				s.Write(name, name+"\n")
			}
			// The trap would pass half an output for a whole one.
			argv := func(inputs string) []string {
				return append(strings.Fields("dsfs map -j 2 --out out/{} "+inputs+" -- sh -c"), `trap 'exit 0' INT; cat; gate $0; echo end`, "{}")
			}
			s.open("1", "3")
			run := s.Start(argv("1 2 3 4 5")...)
			pids := []int{s.pid("2"), s.pid("4")}
			require.NoError(t, syscall.Kill(-run.PID, sig))
			if r := run.Wait().Exits(128 + int(sig)); sig == syscall.SIGINT {
				r.Exits(130, "interrupted, with 2 of 5 items done", "--resume")
			}
			s.awaitDeath(pids...)
			s.AwaitIdle()
			s.awaitNoTemporaries()
			assert.Equal(t, append(six[:6:6], "out/1", "out/3"), s.stored())

			require.NoError(t, os.Remove(s.outside("started")))
			s.open("all")
			s.Run(argv("--resume 6 5 4 3 2 1")...).OK()
			assert.Equal(t, []string{"2", "4", "5", "6"}, s.started())
			assert.Equal(t, "2\nend\n", s.Read("out/2"))
		})
	}
}

func TestKillsAtRandomNeverTransformAFileTwice(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	argv := strings.Fields("dsfs map --resume --in-place -j 3")
	const files = 120
	for i := range files {
		s.Write(strconv.Itoa(i), "x\n")
		argv = append(argv, strconv.Itoa(i))
	}
	argv = append(argv, "--", "sed", "s/$/+/")
	random := rand.New(rand.NewPCG(4, 4))
	for round := range 12 {
		run := s.Start(argv...)
		time.Sleep(time.Duration(10+random.IntN(40)) * time.Millisecond)
		if round%3 == 2 {
			s.KillDaemon()
			run.Wait()
			s.Remount()
		} else {
			_ = syscall.Kill(run.PID, syscall.SIGKILL) // it may have finished
			run.Wait()
		}
	}
	s.Run(argv...).OK()
	assert.Equal(t, strings.Repeat("x+\n", files), s.Sh("cat *").OK())
	assert.Len(t, s.stored(), files)
}

func TestAWorkerThatIsKilledWhileIdleFailsNoItem(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1")
	q.add("echo $PPID")
	worker := decode[int](t, q.do("wait").OK())
	require.NoError(t, syscall.Kill(worker, syscall.SIGKILL))
	rig.Eventually(t, "the end of the worker's threads", func() bool {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", worker))
		return !rig.Alive(worker) && len(threads) <= 1
	})
	q.add("echo ran", "--old", "f")
	assert.Equal(t, "ran\n", q.do("sync").OK())
}

// The first run stands for the worker of a killed one, which may yet publish.
func TestAFileTransformedWhileItsItemWaitsIsNotTransformedAgain(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--resume", "--watch"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Write("in/a", "x\n")
			const command = ` --in-place -j 1 -- sh -c 'sed "s/$/+/"; gate ${0#*/}' {}`
			first := s.StartSh(`exec dsfs map in/a` + command)
			s.awaitStarted("a")
			s.Write("in/b", "x\n")
			second := s.StartSh(`exec dsfs map ` + flag + ` in/a in/b` + command)
			s.AwaitWaiters("in/a", 1)
			s.open("all")
			first.Wait().OK()
			rig.Eventually(t, "the second run's end", func() bool { return s.Read("in/b") == "x+\n" })
			assert.Equal(t, "x+\n", s.Read("in/a"))
			assert.Equal(t, []string{"a", "b"}, s.started())
			_ = syscall.Kill(second.PID, syscall.SIGTERM) // it may have finished
			second.Wait()
		})
	}
}
