package batch

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/history"
)

func openHistory(tb testing.TB, dir string) *history.Log {
	tb.Helper()
	root, err := os.OpenRoot(dir)
	require.NoError(tb, err)
	log := history.Open(root, "test", history.DefaultLimits, slog.Default())
	tb.Cleanup(func() {
		log.Close()
		_ = root.Close()
	})
	return log
}

// recordedJobs returns the history's jobs by name. It requires that none is there twice.
func recordedJobs(tb testing.TB, m *rig.Mount) map[string]history.Entry {
	tb.Helper()
	jobs := map[string]history.Entry{}
	for e, err := range openHistory(tb, filepath.Join(m.Backing, ".dsfs")).Entries(history.Query{Kinds: []history.Kind{history.KindJob}}) {
		require.NoError(tb, err)
		require.NotContains(tb, jobs, e.Name)
		jobs[e.Name] = e
	}
	return jobs
}

func TestEveryKindOfEndIsInTheHistory(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "old")
	m.Run(job("dsfs run --name STEP --shr f -- true; exit 4", "--name", "FAILS", "--dd", "F:old,keep,restore=f", "--dd", "R:new=r", "--shr", "x")...).Exits(4)
	m.Run(job(":", "--name", "REFUSED", "--dd", "F:new=f")...).Exits(125)
	m.Run("dsfs", "run", "--name", "MISSPELT", "--", "no-such-command").Exits(127)
	m.Run(job("sleep 600", "--name", "LATE", "--time-limit", "10ms")...).Exits(124)
	m.Run("dsfs", "enq", "CRON", "backup", "--", "true").OK()
	holder := m.HoldJob("--name", "KILLED", "--old", "f")
	m.Run(job(":", "--name", "BUSY", "--nowait", "--shr", "f")...).Exits(75)
	// The table shows a waiter before its blockers are noted. A terminal is told afterwards.
	waiter := m.Start("script", "-qec", "dsfs run --name WAITS --shr f -- true", "/dev/null")
	waiter.AwaitOutput("waiting for")
	holder.Kill()
	waiter.Wait().OK()

	jobs := recordedJobs(t, m)
	for name, want := range map[string]struct {
		outcome history.Outcome
		exit    int
		detail  string
	}{
		"STEP": {history.Normal, 0, ""}, "WAITS": {history.Normal, 0, ""}, "true": {history.Normal, 0, ""},
		"FAILS": {history.Abnormal, 4, ""}, "LATE": {history.Abnormal, 124, "--time-limit"}, "KILLED": {history.Abnormal, -1, "killed"},
		"REFUSED": {history.Refused, -1, "already exists"}, "MISSPELT": {history.Refused, -1, "not found"}, "BUSY": {history.Refused, -1, "busy"},
	} {
		require.Contains(t, jobs, name)
		assert.Equal(t, want.outcome, jobs[name].Outcome, name)
		assert.Equal(t, want.exit, jobs[name].Exit, name)
		assert.Contains(t, jobs[name].Detail, want.detail, name)
	}
	assert.Equal(t, []history.Dataset{
		{DD: "F", Name: "f", Mode: rig.OLD, Disposition: "restore"},
		{DD: "R", Name: "r", Mode: rig.OLD, Disposition: "delete"},
		{Name: "x", Mode: rig.SHR, Disposition: "keep"},
	}, jobs["FAILS"].Datasets)
	assert.Equal(t, []string{"FAILS", jobs["FAILS"].ID}, []string{jobs["STEP"].Parent, jobs["STEP"].ParentID})
	require.Len(t, jobs["WAITS"].BlockedBy, 1)
	assert.Equal(t, "KILLED", jobs["WAITS"].BlockedBy[0].Job)
}

func TestAJobThatRecoveryCompletesIsInTheHistory(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("unfinished job")
	m.Write("f\xff", "old")
	p := midJob(m.Shell, ":", "--name", "POST", "--dd", "F:old,keep,restore=f\xff")
	m.KillDaemon()
	p.Wait().Exits(125)
	m.Remount()

	jobs := recordedJobs(t, m)
	require.Contains(t, jobs, "POST")
	e := jobs["POST"]
	assert.Equal(t, history.Abnormal, e.Outcome)
	assert.True(t, strings.HasPrefix(e.Command, "sh -ec"))
	assert.Contains(t, e.Detail, "recovery")
	require.Len(t, e.Datasets, 1)
	assert.Equal(t, []string{"f\xff", "restore"}, []string{e.Datasets[0].Name, e.Datasets[0].Disposition})
}
