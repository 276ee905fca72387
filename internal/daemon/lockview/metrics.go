package lockview

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// waitBounds are the upper bounds of the histogram's buckets, in seconds.
var waitBounds = [...]float64{0.001, 0.01, 0.1, 1, 10, 60, 600, 3600}

// An Evidence is why a wait was taken for a self-wait.
type Evidence uint8

// The kinds of evidence.
const (
	// Proven means that nothing which could release the hold can ever move.
	Proven Evidence = iota
	// Private means that the holder made the file as mkstemp does.
	Private
	// Probable means that the waiting thread opened the hold, and the other threads are dormant.
	Probable
	evidences
)

func (e Evidence) String() string { return [evidences]string{"proven", "private", "probable"}[e] }

// Metrics are the figures of .ctl/metrics.
type Metrics struct {
	Grants, Waits, Refusals, Timeouts, Deadlocks, Observed atomic.Int64
	SelfWaits                                              [evidences]atomic.Int64
	Holds, Waiters                                         atomic.Int64
	// The last bucket has no bound.
	buckets      [len(waitBounds) + 1]atomic.Int64
	microseconds atomic.Int64
}

// AddWait counts a wait that has ended.
func (m *Metrics) AddWait(d time.Duration) {
	bucket, _ := slices.BinarySearch(waitBounds[:], d.Seconds())
	m.buckets[bucket].Add(1)
	m.microseconds.Add(d.Microseconds())
}

// Text returns the figures in Prometheus's text format. Its client library would
// bring protobuf into every dsfs command.
func (m *Metrics) Text() []byte {
	var text []byte
	declare := func(name, kind, help string) {
		text = fmt.Appendf(text, "# HELP dsfs_%s %s\n# TYPE dsfs_%[1]s %[3]s\n", name, help, kind)
	}
	for _, metric := range []struct {
		name, kind, help string
		value            *atomic.Int64
	}{
		{"grants_total", "counter", "Requests granted.", &m.Grants},
		{"waits_total", "counter", "Requests that had to wait.", &m.Waits},
		{"refusals_total", "counter", "Requests refused because they could not wait.", &m.Refusals},
		{"timeouts_total", "counter", "Waits that timed out.", &m.Timeouts},
		{"deadlocks_total", "counter", "Deadlocks broken.", &m.Deadlocks},
		{"observed_total", "counter", "Requests that would have waited, but for --on-contention observe.", &m.Observed},
		{"holds", "gauge", "Requests now held.", &m.Holds},
		{"waiters", "gauge", "Requests now waiting.", &m.Waiters},
	} {
		declare(metric.name, metric.kind, metric.help)
		text = fmt.Appendf(text, "dsfs_%s %d\n", metric.name, metric.value.Load())
	}
	declare("self_waits_total", "counter", "Requests let into a hold of their own program.")
	for evidence := range evidences {
		text = fmt.Appendf(text, "dsfs_self_waits_total{evidence=%q} %d\n", evidence, m.SelfWaits[evidence].Load())
	}
	declare("wait_seconds", "histogram", "How long each wait lasted, however it ended.")
	var count int64
	for i := range m.buckets {
		bound := "+Inf"
		if i < len(waitBounds) {
			bound = fmt.Sprint(waitBounds[i])
		}
		count += m.buckets[i].Load()
		text = fmt.Appendf(text, "dsfs_wait_seconds_bucket{le=%q} %d\n", bound, count)
	}
	return fmt.Appendf(text, "dsfs_wait_seconds_sum %g\ndsfs_wait_seconds_count %d\n", float64(m.microseconds.Load())/1e6, count)
}
