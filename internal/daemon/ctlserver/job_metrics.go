package ctlserver

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"dsfs/internal/common/history"
	"dsfs/internal/common/stuck"
)

// lateEntries is how far back each reading of the history begins before the last, since
// another host's entries come late, and by its own clock.
const lateEntries = 5 * time.Minute

// jobMetrics has the figures of named jobs. They come from the history, so they outlast
// the daemon, and cover every host of a sysplex.
type jobMetrics struct {
	log     *history.Log
	storage stuck.Guard[struct{}]
	latest  atomic.Pointer[[]history.Standing]

	// mu is held while the history is read, which no caller waits for beyond stuck.Patience.
	mu        sync.Mutex
	standings history.Standings
	since     time.Time
}

// text returns the figures in Prometheus's text format. If the storage is stuck,
// they are the last that were known.
func (m *jobMetrics) text() []byte {
	_, _ = stuck.Ask(&m.storage, struct{}{}, func() (struct{}, error) { return struct{}{}, m.refresh() })
	latest := m.latest.Load()
	if latest == nil {
		return nil
	}
	return formatStandings(*latest)
}

func (m *jobMetrics) refresh() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	began := time.Now()
	for e, err := range m.log.Entries(history.Query{Since: m.since, Kinds: []history.Kind{history.KindJob}}) {
		if err != nil {
			return err
		}
		if e.Named {
			m.standings.Add(e)
		}
	}
	m.since = began.Add(-lateEntries)
	m.latest.Store(new(m.standings.All()))
	return nil
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func formatStandings(jobs []history.Standing) (text []byte) {
	epoch := func(t time.Time) float64 { return float64(max(t.UnixMilli(), 0)) / 1000 }
	for _, metric := range []struct {
		name, help string
		value      func(history.Standing) float64
	}{
		{"end_timestamp_seconds", "When the job last ended.", func(s history.Standing) float64 { return epoch(s.Ended) }},
		{"success_timestamp_seconds", "When the job last ended normally, or 0.", func(s history.Standing) float64 { return epoch(s.Succeeded) }},
		{"exit_status", "The exit status of the job's last run, or -1 if it is not known.", func(s history.Standing) float64 { return float64(s.Exit) }},
		{"duration_seconds", "How long the job's last run took.", func(s history.Standing) float64 { return s.RanSeconds }},
	} {
		text = fmt.Appendf(text, "# HELP dsfs_job_last_%s %s\n# TYPE dsfs_job_last_%[1]s gauge\n", metric.name, metric.help)
		for _, job := range jobs {
			value := strconv.FormatFloat(metric.value(job), 'f', -1, 64)
			text = fmt.Appendf(text, "dsfs_job_last_%s{name=\"%s\",uid=\"%d\"} %s\n", metric.name, labelEscaper.Replace(job.Name), job.UID, value)
		}
	}
	return text
}
