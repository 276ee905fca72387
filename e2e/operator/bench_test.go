package operator_test

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/history"
)

// nightlyJob is the entry of a typical job. Every thousandth is a POST that failed.
func nightlyJob(i int) history.Entry {
	e := history.Entry{Kind: history.KindJob, PID: i, Command: "./step --date 2030-01-01", Job: &history.Job{
		Name: fmt.Sprint("STEP", i%100), Parent: "NIGHTLY", ID: fmt.Sprintf("%016x", i), Outcome: history.Normal, RanSeconds: 1.234,
		Datasets: []history.Dataset{
			{DD: "IN", Name: "in/transactions", Mode: "SHR", Disposition: "keep"},
			{DD: "OUT", Name: fmt.Sprintf("reports/G%04dV00", i%1000), Mode: "OLD", Disposition: "keep"},
		},
	}}
	if i%1000 == 0 {
		e.Name, e.Outcome, e.Exit = "POST", history.Abnormal, 4
	}
	return e
}

func openHistory(b *testing.B, state string) *history.Log {
	b.Helper()
	root, err := os.OpenRoot(state)
	require.NoError(b, err)
	b.Cleanup(func() { _ = root.Close() })
	log := history.Open(root, "other", history.DefaultLimits, slog.Default())
	b.Cleanup(log.Close)
	return log
}

// BenchmarkHistoryQuery queries a history that is full, and all from today. Its
// peer is grep for the same lines in the history's files.
func BenchmarkHistoryQuery(b *testing.B) {
	m := rig.New(b)
	state := filepath.Join(m.Backing, ".dsfs")
	log := openHistory(b, state)
	for i := range 120_000 {
		log.Append(nightlyJob(i))
		log.Append(history.Entry{
			Kind: history.KindWait, PID: i, Command: "cat rates", Path: "rates", Mode: "SHR", WaitedSeconds: 1.5,
			BlockedBy: []history.Blocker{{System: "other", Command: "./load-rates", Path: "rates", Mode: "OLD", Since: time.Now()}},
		})
		if i%1000 == 0 {
			log.Flush()
		}
	}
	log.Close()
	files, err := filepath.Glob(filepath.Join(state, history.Dir, "*"))
	require.NoError(b, err)
	const failures = `"outcome":"(abnormal|refused)"|"kind":"(deadlock|undone)"|"ended"`
	for _, c := range []struct {
		name, pattern string
		args          []string
	}{
		{"job", `"name":"POST"`, []string{"--job", "POST"}},
		{"steps", `"parent":"NIGHTLY"`, []string{"--job", "NIGHTLY", "--json"}},
		{"path", `"reports/G0007V00"`, []string{"reports/G0007V00"}},
		{"failed", failures, []string{"--failed"}},
		{"screen", failures, nil},
		{"json", `"kind"`, []string{"--json"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			m := m.For(b)
			start := func(argv ...string) *rig.Process {
				cmd := m.Command(argv...)
				cmd.Stdout = io.Discard // through a pipe, since grep does no work for /dev/null
				return m.StartCommand(cmd)
			}
			query, grep := append([]string{"dsfs", "history"}, c.args...), append([]string{"grep", "-hE", c.pattern}, files...)
			rig.Compare(b, func() { start(query...).Wait().OK() }, func() { start(grep...).Wait().OK() })
			_, peak := start(query...).WaitPeakRSS()
			b.ReportMetric(peak, "client-MiB")
			b.ReportMetric(rig.PeakRSS(b, m.Daemon().PID), "daemon-MiB")
		})
	}
}

// BenchmarkHistoryRecord records 100 jobs as the daemon does. Its peer is 100 of
// the shortest jobs, so the ratio is the share of a job's time that recording takes.
func BenchmarkHistoryRecord(b *testing.B) {
	m := rig.New(b)
	log := openHistory(b, rig.TempDir(b))
	rig.Compare(b, func() {
		for i := range 100 {
			log.Append(nightlyJob(i))
			log.Flush()
		}
	}, func() { m.Sh("for _ in {1..100}; do dsfs run --old f -- true; done").OK() })
}
