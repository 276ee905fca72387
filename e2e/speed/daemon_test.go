package speed_test

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// BenchmarkBystanders times programs that only compute, while a client makes requests at
// the pace that would keep the daemon spinning. The peer is bindfs, which never spins.
func BenchmarkBystanders(b *testing.B) {
	for _, spare := range []int{0, 1} {
		b.Run(fmt.Sprint(spare, "-processors-spare"), func(b *testing.B) {
			c := againstBindfs(b)
			beside := func(dir string) func() {
				return func() {
					var done atomic.Bool
					var client sync.WaitGroup
					defer client.Wait()
					defer done.Store(true)
					client.Go(func() {
						for !done.Load() {
							_ = unix.Access(dir+"/absent", unix.F_OK)
							_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(50*time.Microsecond))), nil)
						}
					})
					c.In("/").Sh(`for i in $(seq "$1"); do awk 'BEGIN { while (i < 2e7) i++ }' & done; wait`, fmt.Sprint(runtime.NumCPU()-spare)).OK()
				}
			}
			rig.Compare(b, beside(c.ours), beside(c.theirs))
		})
	}
}

// BenchmarkMemoryOf100000Files gives the daemon's peak size, which includes the records
// that it shares with its keeper, and how much of that each file adds.
func BenchmarkMemoryOf100000Files(b *testing.B) {
	const files = 100_000
	backing := rig.Tmpfs(b, "64m")
	for i := range files {
		dir := fmt.Sprintf("%s/tree/%d", backing, i/1000)
		require.NoError(b, os.MkdirAll(dir, 0o755))
		require.NoError(b, os.WriteFile(fmt.Sprint(dir, "/file", i), nil, 0o644))
	}
	for _, use := range []struct{ name, script string }{{"ls", `dsfs ls tree/* >/dev/null`}, {"read", `grep -r absent tree || test $? = 1`}} {
		b.Run(use.name, func(b *testing.B) {
			m := rig.Options{Backing: backing}.Mount(b)
			idle := rig.PeakRSS(b, m.Daemon().PID)
			m.Within(5 * time.Minute).Sh(use.script).OK()
			for b.Loop() {
				peak := rig.PeakRSS(b, m.Daemon().PID)
				b.ReportMetric(peak, "MiB")
				b.ReportMetric((peak-idle)*(1<<20)/files, "B/file")
			}
		})
	}
}
