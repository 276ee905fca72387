package work_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var burst = flag.Int("watch.burst", 60, "how many files the test of a burst drops")

// logged is a command that copies its input, and notes its name.
const logged = ` -- sh -c 'echo "$0" >>"$GATES/ran"; cat' {}`

// watch starts a watcher, and returns once it has seen the file first.
func (s *site) watch(first, args string) *rig.Process {
	s.t.Helper()
	s.Write(first, time.Now().String())
	before := s.runs(first)
	run := s.StartSh("exec dsfs map --watch " + args + logged)
	s.awaitIdleAfter(first, before+1)
	return run
}

func (s *site) runs(name string) int {
	return len(slices.DeleteFunc(s.lines("ran"), func(ran string) bool { return ran != name }))
}

// awaitIdleAfter waits until a file has been run so often, and nothing is queued.
func (s *site) awaitIdleAfter(name string, runs int) {
	s.t.Helper()
	rig.Eventually(s.t, "the run of "+name, func() bool { return s.runs(name) >= runs })
	s.onlyQueue().await("an idle queue", func(st status) bool { return st.Queued+st.Waiting+st.Running == 0 })
}

// catchUp returns once the watcher has dealt with all that has happened so far.
func (s *site) catchUp(marker string) {
	s.t.Helper()
	before := s.runs(marker)
	s.Write(marker, time.Now().String())
	s.awaitIdleAfter(marker, before+1)
}

func (s *site) stop(run *rig.Process) rig.Result {
	s.t.Helper()
	run.Signal(syscall.SIGTERM)
	return run.Wait().Exits(143)
}

func TestAWatcherTakesEachFileOnceItIsComplete(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		run := s.watch("in/0.txt", `--exclude 'no*' --out 'out/{}' 'in/**/*.txt'`)
		slow := s.StartSh(`{ echo half; gate slow; echo whole; } >in/slow.txt`)
		s.awaitStarted("slow")
		s.Sh(`echo r >in/.r.txt; mv in/.r.txt in/renamed.txt; echo o >in/other.csv; echo l >l; ln l in/linked.txt
			mkdir -p tree/a; echo t >tree/a/moved.txt; mv tree in/; mkdir -p in/x/y; echo d >in/x/y/deep.txt; mkdir in/dir.txt
			echo n >in/not.txt; mkdir in/up.part; echo u >in/up.part/u.txt`).OK()
		rig.Eventually(t, "the quick files", func() bool { return len(s.lines("ran")) == 5 })
		s.open("slow")
		slow.Wait().OK()
		s.Sh(`chmod 600 in/renamed.txt; : >>in/linked.txt`).OK()
		s.catchUp("in/0.txt")
		assert.ElementsMatch(t, []string{
			"in/0.txt", "in/0.txt", "in/slow.txt", "in/renamed.txt", "in/linked.txt", "in/tree/a/moved.txt", "in/x/y/deep.txt",
		}, s.lines("ran"))
		assert.Equal(t, "half\nwhole\n", s.Read("out/in/slow.txt"))
		assert.Empty(t, s.stop(run).Stderr)
	})
}

func TestARestartedWatcherMissesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"--out 'out/{/}'", "--in-place", "--out 'g(+1)'", ""} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`dsfs alloc g --gdg --limit 1`).OK()
			run := s.watch("in/a", flags+` 'in/*'`)
			s.catchUp("in/b")
			s.catchUp("in/c")
			s.onlyQueue().await("the collection", func(st status) bool { return st.Uncollected == 0 })
			run.Kill()
			s.awaitNoQueues()
			s.Write("in/b", "changed")
			run = s.watch("in/d", flags+` 'in/*'`)
			s.catchUp("in/e")
			assert.ElementsMatch(t, []string{"in/a", "in/b", "in/c", "in/b", "in/d", "in/e"}, s.lines("ran"))
			s.onlyQueue().do("clear").OK()
			run.Wait().OK()
		})
	}
}

func TestAWatcherLeavesWhatAnotherRunHasDoneInPlace(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	run := s.watch("in/a", `--in-place 'in/*'`)
	s.freeze(run.PID)
	s.Write("in/b", "new")
	s.Sh("dsfs map --in-place in/b" + logged).OK()
	run.Signal(syscall.SIGCONT)
	s.catchUp("in/c")
	assert.Equal(t, []string{"in/a", "in/b", "in/c"}, s.lines("ran"))
	assert.Empty(t, s.stop(run).Stderr)
}

func TestAWatcherTakesEachFileOfABurstOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Shell = s.Within(2 * time.Minute)
	s.Write("in/first", "")
	run := s.Start("dsfs", "map", "--watch", "--out", "out/{/}", "in/*", "--", "cat")
	q := s.onlyQueue()
	q.await("the first file", func(st status) bool { return st.Succeeded == 1 })
	run.Signal(syscall.SIGSTOP)
	for i := range *burst {
		if i == *burst/2 {
			run.Signal(syscall.SIGCONT)
		}
		require.NoError(t, os.WriteFile(s.Path(fmt.Sprint("in/", i)), fmt.Append(nil, i), 0o644))
	}
	for done := 0; done <= *burst; {
		last := done
		q.await("progress", func(st status) bool { done = st.Succeeded; return done > last })
		time.Sleep(100 * time.Millisecond)
	}
	q.await("an idle queue", func(st status) bool { return st.Queued+st.Waiting+st.Running == 0 })
	assert.Equal(t, *burst+1, q.status().Succeeded)
	s.stop(run)
	s.In(s.Backing).Sh(`diff -r in out`).OK()
}

func TestAWatcherReportsAFailureAndGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`mkdir a b; echo bad >a/x`).OK()
	run := s.Start("dsfs", "map", "--watch", "--out", "out/{/}", "{a,b}/*", "--", "grep", "good")
	q := s.onlyQueue()
	q.await("the failure", func(st status) bool { return st.Failed == 1 })
	s.Write("a/x", "good\n")
	q.await("the new version", func(st status) bool { return st.Succeeded == 1 })
	s.Write("b/x", "good too\n")
	q.await("the clash", func(st status) bool { return st.Failed == 2 && st.Uncollected == 0 })
	assert.Contains(t, s.stop(run).Stderr, "a/x has the same output")
	s.Sh(`dsfs map --watch --halt --out out/{/} '{a,b}/*' -- grep good`).Exits(1, "a/x has the same output")
	assert.Equal(t, "good\n", s.Read("out/x"))

	s.Sh(`dsfs map --watch --halt 'a/*' -- false`).Exits(1, "1 of 1 item failed")
	assert.Equal(t, "cat < a/x\n", s.Sh(`dsfs map --watch --dry-run 'a/*' -- cat`).OK())
	run = s.Start("dsfs", "map", "--watch", "b/*", "--", "cat")
	run.AwaitOutput("good too")
	s.Sh(`mv b c`).OK()
	run.Wait().Exits(1, "cannot watch")
}

func TestAWatcherOutlastsAMountThatRefusesToWait(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--on-contention", "fail"}, {"--wait-timeout", "0.05"}} {
		s := newSite(t, flags...)
		run := s.watch("in/first", `--out 'out/{/}' 'in/*'`)
		s.Sh(`{ echo half; sleep 0.3; echo whole; } >in/slow`).OK()
		s.awaitIdleAfter("in/slow", 1)
		assert.Equal(t, "half\nwhole\n", s.Stored("out/slow")) // a late event may have an item hold it again, to find no change
		assert.Empty(t, s.stop(run).Stderr)
	}
}

func TestAWatcherSeesWhatAnotherMapPublishes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	run := s.watch("in/first", `--out 'out/{/}' 'in/*'`)
	for i, text := range []string{"new", "replaced"} {
		s.Input(text).Sh(`dsfs map --out in/made - -- cat`).OK()
		s.awaitIdleAfter("in/made", i+1)
		assert.Equal(t, text, s.Read("out/made"))
	}
	s.stop(run)
}

func TestAWatcherSkipsAWriteThatIsUndone(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Helper()
		s := onMount(t, m)
		s.AllowLog("undone")
		s.Sh(`dsfs rule add whole 'in/*'`).OK()
		run := s.watch("in/old", `--out 'out/{/}' 'in/*'`)
		old := s.Read("in/old")
		for _, name := range []string{"in/new", "in/old"} {
			writer := s.StartSh(`exec >$1; echo half; echo begun >&2; read -r`, name)
			rig.Eventually(t, "the write", func() bool { return writer.Stderr() != "" })
			s.Write("in/other", name)
			rig.Eventually(t, "another file meanwhile", func() bool { data, _ := os.ReadFile(s.Path("out/other")); return string(data) == name })
			writer.Kill()
			s.AwaitIdle()
		}
		s.catchUp("in/last")
		assert.Empty(t, s.stop(run).Stderr)
		s.stop(s.watch("in/restart", `--out 'out/{/}' 'in/*'`))
		assert.ElementsMatch(t, []string{"in/old", "in/other", "in/other", "in/last", "in/restart"}, s.lines("ran"))
		assert.Equal(t, old, s.Read("out/old"))
		assert.NoFileExists(t, s.Path("out/new"))
	})
}

func TestAWatcherSeesADirectoryThatARollbackPutsBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		job, change string
		late        bool
	}{
		"removed":          {job: "--atomic", change: "rm -r drop/d"},
		"moved away":       {job: "--atomic", change: "mv drop/d away"},
		"renamed":          {job: "--atomic", change: "mv drop/d drop/e"},
		"replaced":         {job: "--atomic", change: "rm -r drop/d; mkdir drop/d"},
		"the root":         {job: "--atomic", change: "rm -r drop"},
		"restored":         {job: "--dd D:old,keep,restore=drop/d", change: "rm -r drop/d/sub"},
		"before the start": {job: "--atomic", change: "rm -r drop/d", late: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`mkdir -p drop/d/sub`).OK()
			var run *rig.Process
			watch := func() { run = s.watch("in/first", `'in/*' 'drop/**/*.csv'`) }
			if !c.late {
				watch()
			}
			job := s.StartSh(`dsfs run `+c.job+` -- sh -ec "$1; gate job; exit 3"`, c.change)
			s.awaitStarted("job")
			if c.late {
				watch()
			}
			s.catchUp("in/meanwhile")
			s.open("job")
			job.Wait().Exits(3)
			for _, file := range []string{"drop/d/sub/x.csv", "drop/d/sub/y.csv"} {
				s.catchUp(file)
			}
			assert.Empty(t, s.stop(run).Stderr)
		})
	}
}
