package work_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAReducerReadsTheOutputsInOrderAsTheyCome(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		s.Sh(`for n in a b c; do echo $n >$n; done; echo old >all`).OK()
		s.open("c", "a")
		run := s.Start("dsfs", "map", "-j", "3", "--reduce", `tee "$GATES/seen" | tr -d '\n'`, "--out", "all", "a", "b", "c", "--", "sh", "-c", "gate $0; cat", "{}")
		rig.Eventually(t, "the first output", func() bool { return len(s.lines("seen")) == 1 })
		reader := s.Queue("cat", "all")
		s.open("b")
		assert.Empty(t, run.Wait().OK())
		assert.Equal(t, "abc", reader.Wait().OK())

		assert.Equal(t, "5000050000\n", s.Sh(`seq 100000 | dsfs map --split 64k --reduce "paste -sd+ | sed 's/.*/echo \$((&))/' | bash" - -- awk '{ n += $1 } END { printf "%.0f\n", n }'`).OK())
		assert.Equal(t, "1\n", s.Sh(`seq 200000 >n; dsfs map --reduce 'head -1' n n -- cat`).OK())
		assert.Equal(t, "0\n", s.Sh(`dsfs map --reduce 'wc -l' --from /dev/null -- cat`).OK())
		s.awaitNoTemporaries()
	})
}

func TestAReductionThatFailsPublishesAndPrintsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`seq 100000 >a; echo b >b; echo old >all`).OK()
	for _, out := range []string{"--out all", ""} {
		for script, want := range map[string]string{
			`--reduce cat a b -- grep 1`:                    "item 2 (b) failed",
			`--reduce 'head -1' a b -- grep 1`:              "item 2 (b) failed",
			`--reduce cat a missing -- cat`:                 "item 2 (missing) failed",
			`--reduce cat --split 64k a -- [ {#} != 3 ]`:    "piece 3",
			`--reduce 'cat; echo why >&2; exit 3' a -- cat`: "why\ndsfs map: the reducer failed: exit status 3",
			`--reduce 'sort --bad | uniq' a b -- cat`:       "sort ended with status 2",
			`--reduce 'exit 4' a b -- cat`:                  "the reducer failed: exit status 4",
		} {
			r := s.Sh("dsfs map "+out+" "+script).Exits(1, want)
			assert.Empty(t, r.Stdout, script)
			assert.NotContains(t, r.Stderr, "--resume", script)
		}
	}
	s.Sh(`dsfs map --reduce cat --out a a b -- cat`).Exits(2, "both an input and the output")
	s.Sh(`dsfs map --reduce cat --out {}.x a -- cat`).Exits(2, "placeholder")
	assert.Equal(t, "old\n", s.Read("all"))
	assert.Equal(t, []string{"a", "all", "b"}, s.stored())
}

func TestAKilledMapDoesNotPassHalfItsInputForAll(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		s := newSite(t)
		s.Sh(`echo a >a; echo b >b`).OK()
		s.open("a")
		run := s.Start("dsfs", "map", "--reduce", `tee "$GATES/seen"`, "--out", "all", "a", "b", "--", "sh", "-c", "gate $0; cat", "{}")
		rig.Eventually(t, "the first output", func() bool { return len(s.lines("seen")) == 1 })
		s.awaitStarted("b") // a worker that is only being started leaves its directory to the next map
		require.NoError(t, syscall.Kill(run.PID, sig))
		run.Wait().Exits(128 + int(sig))
		s.AwaitIdle()
		s.awaitNoTemporaries()
		assert.Equal(t, []string{"a", "b"}, s.stored())
	}
}

func TestClearStopsAReducer(t *testing.T) {
	t.Parallel()
	for _, stage := range []string{"waiting", "running"} {
		t.Run(stage, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`echo a >a; echo old >all`).OK()
			reader := s.Hold(rig.SHR, "all")
			run := s.Start("dsfs", "map", "--reduce", `cat; gate reducer`, "--out", "all", "a", "--", "cat")
			s.AwaitWaiters("all", 1)
			if stage == "running" {
				reader.Release()
				s.awaitStarted("reducer")
			}
			s.Run("dsfs", "work", "clear", s.onlyQueue().name).OK()
			run.Wait().Exits(1, "the map was cleared")
			assert.Equal(t, "old\n", s.Read("all"))
		})
	}
}

func TestAResumedReductionIsRunWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const reduce = `dsfs map --resume --reduce cat --out all a b -- tee -a "$GATES/ran"; `
	s.Sh(`echo a >a; echo b >b;` + reduce + reduce).OK()
	assert.Len(t, s.lines("ran"), 2)
	s.Sh(`echo B2 >b;` + reduce).OK()
	assert.Equal(t, "a\nB2\n", s.Read("all"))
	assert.Equal(t, "a\n", s.Sh(`dsfs map --resume a -- tee -a "$GATES/ran"`).OK(), "what a reducer read was never printed")
}

func TestACycleThroughAReducersOutputIsADeadlock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`echo a >a; echo old >all`).OK()
	s.AllowLog("deadlock broken")
	job := s.StartSh(`dsfs run --old a -- sh -c 'gate job; cat all'`)
	s.awaitStarted("job")
	run := s.Start("dsfs", "map", "--reduce", "cat", "--out", "all", "a", "--", "cat")
	s.AwaitWaiters("a", 1)
	s.open("job")
	assert.Contains(t, job.Wait().Stderr+run.Wait().Stderr, "eadlock")
}
