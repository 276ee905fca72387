package speed_test

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// BenchmarkHandOffVsFlock times one release, to the return of the waiter's call.
func BenchmarkHandOffVsFlock(b *testing.B) {
	m, dir := rig.New(b), rig.TempDir(b)
	open := func(path string) int {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		require.NoError(b, err)
		return fd
	}
	handOff := func(obtain func() int, queued func()) func() time.Duration {
		return func() time.Duration {
			const rounds = 50
			var total time.Duration
			for range rounds {
				holder, granted := obtain(), make(chan time.Time)
				go func() {
					fd := obtain()
					now := time.Now()
					_ = unix.Close(fd)
					granted <- now
				}()
				queued()
				time.Sleep(2 * time.Millisecond) // for every thread concerned to be asleep
				start := time.Now()
				_ = unix.Close(holder)
				total += (<-granted).Sub(start)
			}
			return total / rounds
		}
	}
	rig.CompareTimes(b,
		handOff(func() int { return open(m.Path("f")) }, func() { m.AwaitWaiters("f", 1) }),
		handOff(func() int {
			fd := open(dir + "/f")
			require.NoError(b, unix.Flock(fd, unix.LOCK_EX))
			return fd
		}, func() {}))
}

// crowd fills a mount's table with holds, each on a file of its own, and
// waiters, until the benchmark ends.
func crowd(b *testing.B, m *rig.Mount, holds, waiters int) {
	b.Helper()
	var files []*os.File
	var waiting sync.WaitGroup
	b.Cleanup(func() {
		for _, f := range files {
			_ = f.Close()
		}
		waiting.Wait()
	})
	for i := range holds {
		f, err := os.Create(m.Path(fmt.Sprint("held", i)))
		require.NoError(b, err)
		files = append(files, f)
	}
	for i := range waiters {
		waiting.Go(func() { _, _ = os.ReadFile(files[i%holds].Name()) })
	}
	for len(m.Locks()) < holds+waiters {
		time.Sleep(time.Second) // each look at a large table costs the daemon memory
	}
}

func BenchmarkOpenInFullVsEmptyTable(b *testing.B) {
	for _, size := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			full, empty := rig.New(b), rig.New(b)
			crowd(b, full, size/2, size/2)
			full.AllowLog("long wait")
			rig.Compare(b, reopen(b, full.Path("f")), reopen(b, empty.Path("f")))
		})
	}
}

func BenchmarkDaemonMemory(b *testing.B) {
	for _, waiters := range []int{0, 5000} {
		b.Run(fmt.Sprint(waiters, "-waiters"), func(b *testing.B) {
			m := rig.New(b)
			m.AllowLog("long wait")
			crowd(b, m, 1, waiters)
			for b.Loop() {
				b.ReportMetric(rig.PeakRSS(b, m.Daemon().PID), "MiB")
			}
		})
	}
}
