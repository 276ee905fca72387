package operator_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestLineageFollowsJobsMapsAndRedirections(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`set -e
		echo 1 | tee raw other >/dev/null
		dsfs rule add exempt raw
		dsfs run --name CLEAN -- sh -c 'sort raw >tmp; mv tmp clean'
		dsfs map --out {}.gz clean -- gzip
		dsfs run --name TOTAL -- wc -c <clean.gz >report`).OK()
	assert.Equal(t, `[["raw"],["clean"]]`+"\n", m.Sh(`dsfs history --job CLEAN --json | jq -c '[.read, .wrote]'`).OK())
	assert.Equal(t, "report\nclean.gz\nclean\nraw\n", m.Sh(`dsfs lineage --json report | jq -r '.. | .path? // empty'`).OK())
	assert.Regexp(t, `raw  \(written by tee, user 0`, m.Sh(`dsfs lineage report`).OK())
	assert.NotContains(t, m.Sh(`dsfs lineage --down raw`).OK(), "STALE")
	assert.Regexp(t, `(?s)clean .*STALE: older than raw.*TOTAL.*report`, m.Sh(`touch -d '1 minute' raw; dsfs lineage --down raw`).OK())
	m.Sh(`dsfs lineage absent`).Exits(1, "is not a file")
}

func TestLineageHidesWhatAUserCouldNotList(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh(`mkdir -m 700 private; echo 1 >private/secret; dsfs run --name COPY -- cp private/secret public`).OK()
	seen := m.As(1000).Sh(`dsfs lineage public; dsfs lineage --json public; dsfs history --json`).OK()
	assert.Contains(t, seen, "made by job COPY")
	assert.NotContains(t, seen, "secret")
}

func TestAJobThatDiesWithTheDaemonIsInTheHistoryAndTheMetrics(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	job := m.StartSh(`exec dsfs run --name 'A "B"' -- cat`)
	rig.Eventually(t, "the stored list of running jobs", func() bool {
		lists, _ := filepath.Glob(filepath.Join(m.Backing, ".dsfs/history/running@*[^~]"))
		return len(lists) > 0
	})
	m.KillDaemon()
	job.Wait()
	m.Remount()
	assert.Equal(t, 1, strings.Count(m.Sh(`dsfs history --failed --json`).OK(), "its daemon or host died"))
	metrics, err := os.ReadFile(m.Ctl.Control("metrics"))
	require.NoError(t, err)
	assert.Contains(t, string(metrics), `dsfs_job_last_exit_status{name="A \"B\"",uid="0"} -1`)
}

func TestCheckNamesEachCause(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`touch f; dsfs run --name GOOD -- true; ! dsfs run --name BAD -- false`).OK()
	assert.Equal(t, "ok\n", m.Sh(`dsfs check --ok GOOD:1d --max-wait 1m`).OK())

	holder, reader := m.Hold(rig.OLD, "f"), m.Start("cat", "f")
	m.AwaitWaiters("f", 1)
	causes := m.Sh(`dsfs check --ok GOOD:1h --ok BAD:1h --max-wait 1ns --json | jq -r '.problems[].cause'`).Exits(1).Stdout
	assert.Equal(t, "wait\njob\n", causes)
	holder.Release()
	reader.Wait().OK()

	outside := m.In("/")
	stop(t, m.Daemon())
	stopped := outside.Run("dsfs", "check", "--timeout", "0.2")
	m.Daemon().Signal(unix.SIGCONT)
	assert.Contains(t, stopped.Exits(1).Stdout, "does not answer within 200ms")
	m.KillDaemon()
	assert.Contains(t, outside.Run("dsfs", "check").Exits(1).Stdout, "does not answer")
}
