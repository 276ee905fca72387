package takeover_test

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

// BenchmarkPause gives the longest that a call takes during a takeover, with 10,000 files
// open and 1,000 opens waiting.
func BenchmarkPause(b *testing.B) {
	const script = `
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = [os.open(f"f{n}", os.O_RDONLY | os.O_CREAT) for n in range(10_000)]
print("held", flush=True); sys.stdin.readline()`
	m := rig.New(b)
	m.Sh(`for n in $(seq 0 99); do echo data >f$n; done`).OK() // an empty one could be a lock file, which is slow to rule out
	holder := m.Within(time.Hour).Start("python3", "-ISc", script)
	holder.AwaitOutput("held")
	waiters := m.Within(time.Hour).StartSh(`for n in $(seq 1000); do : >>f$((n % 100)) & done; wait`)
	m.Await("1,000 waiters", func(rows []ctl.Lock) bool { return len(rows) == 11_000 })

	longest := map[string]time.Duration{}
	for b.Loop() {
		for name, takeover := range map[string]func(){"kill": m.Crash, "upgrade": m.Upgrade} {
			var stop atomic.Bool
			wait := rig.Go(b, func() error {
				for ; !stop.Load(); time.Sleep(time.Millisecond) {
					start := time.Now()
					if err := os.WriteFile(m.Path("probe"), nil, 0o600); err != nil {
						return err
					}
					longest[name] = max(longest[name], time.Since(start))
				}
				return nil
			})
			takeover()
			time.Sleep(time.Second)
			stop.Store(true)
			require.NoError(b, wait())
		}
	}
	for name, pause := range longest {
		b.ReportMetric(float64(pause.Milliseconds()), "ms-"+name)
	}
	holder.Release()
	waiters.Wait().OK()
}
