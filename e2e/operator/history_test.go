package operator_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/history"
)

// entries returns what dsfs history prints for some arguments.
func entries(t *testing.T, sh rig.Shell, args ...string) (all []history.Entry) {
	t.Helper()
	for line := range strings.Lines(sh.Run(append([]string{"dsfs", "history", "--json"}, args...)...).OK()) {
		e, err := history.Decode([]byte(line))
		require.NoError(t, err)
		all = append(all, e)
	}
	return all
}

// subjects is entries, with each as its job's name or its path.
func subjects(t *testing.T, sh rig.Shell, args ...string) (names []string) {
	t.Helper()
	for _, e := range entries(t, sh, args...) {
		if e.Job != nil {
			e.Path = e.Name
		}
		names = append(names, e.Path)
	}
	return names
}

// longWait is long enough for the history. That has a wait only if a timer in the
// daemon has described it while it lasted, and the timer may be late.
const longWait = 3 * history.MinWait

// awaitLongWaits returns once n requests have waited long enough for the history.
func awaitLongWaits(m *rig.Mount, n int) {
	m.Await("long waits", func(rows []ctl.Lock) bool {
		return n <= len(slices.DeleteFunc(rows, func(row ctl.Lock) bool {
			return row.State != ctl.StateWait || time.Since(row.Since) < longWait
		}))
	})
}

func TestTheMorningAfter(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		assert.Contains(t, m.Run("dsfs", "history").OK(), "Nothing in the last 24 hours")
		m.Sh("echo >rates; mkdir out").OK()
		load := m.HoldJob("--name", "LOAD", "--old", "rates")
		reader := m.Queue("cat", "rates")
		night := m.Queue("dsfs", "run", "--name", "NIGHT", "--shr", "rates", "--", "sh", "-c",
			"dsfs run --name POST --dd R:new=out/rejects -- sh -c 'exit 4'")
		awaitLongWaits(m, 2)
		load.Release()
		reader.Wait().OK()
		night.Wait().Exits(4)
		rig.Eventually(t, "the wait's entry", func() bool { return len(entries(t, m.Shell)) == 4 })
		m.KillDaemon()
		m.Remount()

		text := m.Run("dsfs", "history").OK()
		assert.Contains(t, text, "3 jobs (2 failed), 1 long wait.")
		assert.Regexp(t, `FAILED 4 .* NIGHT/POST\n    deleted out/rejects\n`, text)
		assert.Regexp(t, `FAILED 4 +\d\S*s .* NIGHT\n    waited for job LOAD .*, which held rates\n`, text)
		assert.Regexp(t, `wait +granted .* rates\n    pid \d+ \(cat rates\) waited for job LOAD`, text)
		assert.Regexp(t, `\nLOAD +\|#+ *\| ok\nNIGHT +\| *\.+#+\| FAILED 4\n  POST +\| +\.*#+ *\| FAILED 4\n`, m.Run("dsfs", "history", "--timeline").OK())

		assert.Equal(t, []string{"POST", "NIGHT"}, subjects(t, m.Shell, "--failed"))
		assert.Equal(t, []string{"POST", "NIGHT"}, subjects(t, m.Shell, "--job", "NIGHT"))
		assert.Equal(t, []string{"POST"}, subjects(t, m.Shell, "out", "--since", "1h"))
		assert.ElementsMatch(t, []string{"LOAD", "rates", "NIGHT"}, subjects(t, m.Shell, m.Path("rates")))
		assert.Equal(t, "Nothing in the history matches.\n", m.Run("dsfs", "history", "--since", "2999-01-01").OK())
		m.Run("dsfs", "history", "--since", "01/02").Exits(2, "give a duration")
	})
}

func TestRefusalsAndSelfWaitsAreRecorded(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("deadlock")
	holder := m.Hold(rig.OLD, "brief")
	brief := m.Queue("cat", "brief")
	holder.Release()
	brief.Wait().OK()

	first := m.StartSh("exec 8>a; echo held; read -r; exec 9>b")
	first.AwaitOutput("held")
	second := m.QueueSh("exec 8>b 9>a")
	first.Proceed()
	first.Wait().Exits(1, "deadlock")
	second.Wait().OK()

	m.Run("python3", "-c", `import subprocess; f = open("own", "w"); subprocess.run(["cat", "own"], check=True)`).OK()
	m.Hold(rig.OLD, "slow")
	m.Sh("dsfs set --wait-timeout $1; cat slow", longWait.String()).Exits(1)

	var got []string
	for _, e := range entries(t, m.Shell) {
		if e.Kind == history.KindWait && e.Ended == "" { // the machine was slow
			assert.GreaterOrEqual(t, e.WaitedSeconds, history.MinWait.Seconds())
			continue
		}
		require.NotEmpty(t, e.BlockedBy, e.Kind)
		got = append(got, strings.Join([]string{string(e.Kind), e.Path, e.Evidence + e.Ended, history.Program(e.BlockedBy[0].Command)}, " "))
	}
	assert.Equal(t, []string{"deadlock b  bash", "self-wait own proven python3", "wait slow timeout bash"}, got)
}

func TestHistoryKeepsSecretsAndCannotBeForged(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other", "--on-contention", "observe")
	m.Sh(`mkdir -m 700 private gone; dsfs run --name J --old private/secret --old gone/secret --old open -- true secret; rmdir gone`).OK()
	m.StartSh(`exec 8>private/secret.log 9>open; echo held; read -r`, "secret").AwaitOutput("held")
	m.Run("cat", "private/secret.log").OK()
	alice := m.As(rig.Alice)
	alice.Run("cat", "open").OK()
	const everyView = "cat .ctl/history; for view in '' --json --timeline '--since 1h' 'private --json'; do dsfs history $view; done; dsfs advise; dsfs advise --json"
	assert.Contains(t, m.Sh(everyView).OK(), "private/secret")
	assert.NotContains(t, alice.Sh(everyView).OK(), "secret")
	assert.Equal(t, []string{"J", ctl.HiddenName, "open"}, subjects(t, alice))
	assert.Empty(t, subjects(t, alice, "private"))

	const forged = "x\x1b[2J\r\n" + `{"kind":"job","time":"2030-01-01T00:00:00Z","name":"FORGED"}` + "\n"
	m.Hold(rig.OLD, forged)
	m.Run("cat", forged).OK()
	m.Run("dsfs", "run", "--name", forged, "--dd", "F:new="+forged+"2", "--", "false", forged).Exits(1)
	assert.Equal(t, []string{forged, forged}, subjects(t, m.Shell)[3:])
	assert.NotRegexp(t, `(?m)[\x1b\r]|^\{"kind":"job","time":"2030`, m.Sh(everyView).OK())
}

func TestFullDiskFailsNoJob(t *testing.T) {
	t.Parallel()
	m := rig.Options{Backing: rig.Tmpfs(t, "1m")}.Mount(t)
	m.Run("dsfs", "run", "--name", "BEFORE", "--", "true").OK()
	// A slow job is put in a list, whose removal would free a page of the full disk.
	rig.Eventually(t, "the list of running jobs to go", func() bool {
		lists, _ := filepath.Glob(filepath.Join(m.Backing, ".dsfs/history/running@*"))
		return len(lists) == 0 && len(entries(t, m.Shell)) == 1
	})
	m.Sh("cat /dev/zero >filler").Exits(1, "No space")
	for range 3 { // one of them fills the last page, and is torn
		m.Run("dsfs", "run", "--name", strings.Repeat("n", 200), "--old", strings.Repeat("dir/", 500)+"f", "--", "true", strings.Repeat("x", 2000)).OK()
	}
	m.AwaitLog("the history is losing entries")
	m.Run("dsfs", "rule", "add", "exempt", "x").Exits(1, "no space")
	require.NoError(t, os.Remove(filepath.Join(m.Backing, "filler")))
	m.Run("dsfs", "run", "--name", "AFTER", "--", "true").OK()
	assert.Regexp(t, `^BEFORE (n+ )?AFTER$`, strings.Join(subjects(t, m.Shell), " "))
}

func TestReadOnlyMountShowsItsHistory(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh("dsfs run --name A -- true; dsfs run --name B -- true").OK()
	m.Unmount()
	m = rig.Options{Backing: m.Backing, Flags: []string{"-o", "ro"}}.Mount(t)
	assert.Equal(t, []string{"B"}, subjects(t, m.Shell, "--job", "B"))
	m.Run("dsfs", "set", "--nonblock", "fail").Exits(1, "read-only")
}
