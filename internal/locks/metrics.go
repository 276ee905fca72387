package locks

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// waitBounds are the upper bounds of the histogram's buckets, in seconds.
var waitBounds = [...]float64{0.001, 0.01, 0.1, 1, 10, 60, 600, 3600}

type metrics struct {
	grants, waits, refusals, timeouts, deadlocks atomic.Uint64
	// These are guarded by the service's mu. The last bucket has no bound.
	buckets [len(waitBounds) + 1]uint64
	waited  time.Duration
}

func (m *metrics) observeWait(d time.Duration) {
	bucket, _ := slices.BinarySearch(waitBounds[:], d.Seconds())
	m.buckets[bucket]++
	m.waited += d
}

// Metrics returns the service's figures in Prometheus's text format. Its client
// library would bring protobuf into every dsfs command.
func (s *Service) Metrics() []byte {
	s.mount.Settle()
	m := &s.metrics
	var in [released + 1]uint64
	s.mu.Lock()
	buckets, waited := m.buckets, m.waited
	for _, h := range s.holds {
		in[h.state]++
	}
	s.mu.Unlock()

	var text []byte
	declare := func(name, kind, help string) {
		text = fmt.Appendf(text, "# HELP dsfs_%s %s\n# TYPE dsfs_%[1]s %[3]s\n", name, help, kind)
	}
	for _, metric := range []struct {
		name, kind, help string
		value            uint64
	}{
		{"grants_total", "counter", "Requests granted.", m.grants.Load()},
		{"waits_total", "counter", "Requests that had to wait.", m.waits.Load()},
		{"refusals_total", "counter", "Requests refused because they could not wait.", m.refusals.Load()},
		{"timeouts_total", "counter", "Waits that timed out.", m.timeouts.Load()},
		{"deadlocks_total", "counter", "Deadlocks broken.", m.deadlocks.Load()},
		{"holds", "gauge", "Requests now held.", in[held]},
		{"waiters", "gauge", "Requests now waiting.", in[waiting]},
	} {
		declare(metric.name, metric.kind, metric.help)
		text = fmt.Appendf(text, "dsfs_%s %d\n", metric.name, metric.value)
	}
	declare("wait_seconds", "histogram", "How long each wait lasted, however it ended.")
	var count uint64
	for i, n := range buckets {
		bound := "+Inf"
		if i < len(waitBounds) {
			bound = fmt.Sprint(waitBounds[i])
		}
		count += n
		text = fmt.Appendf(text, "dsfs_wait_seconds_bucket{le=%q} %d\n", bound, count)
	}
	return fmt.Appendf(text, "dsfs_wait_seconds_sum %g\ndsfs_wait_seconds_count %d\n", waited.Seconds(), count)
}
