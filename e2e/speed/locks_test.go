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

// afterPause returns the mean time of a step that starts when every thread concerned
// is asleep. prepare returns the step, which returns when it ended.
func afterPause(prepare func() (step func() time.Time)) func() time.Duration {
	return func() (total time.Duration) {
		const rounds = 50
		for range rounds {
			step := prepare()
			time.Sleep(2 * time.Millisecond)
			start := time.Now()
			total += step().Sub(start)
		}
		return total / rounds
	}
}

// handOff times one release, to the return of the waiter's call.
func handOff(obtain func() int, queued func()) func() time.Duration {
	return afterPause(func() func() time.Time {
		holder, granted := obtain(), make(chan time.Time)
		go func() {
			fd := obtain()
			now := time.Now()
			_ = unix.Close(fd)
			granted <- now
		}()
		queued()
		return func() time.Time {
			_ = unix.Close(holder)
			return <-granted
		}
	})
}

// A hand-off has two floors. It closes the file and opens it, which "exempt" does with
// no lock and no waiter. It wakes the daemon and a program, which is all that "empty" does.
func BenchmarkHandOffVsFlock(b *testing.B) {
	m, dir := rig.New(b, "--exempt", "free"), rig.TempDir(b)
	openFor := func(access int, path string) int {
		fd, err := unix.Open(path, access|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
		require.NoError(b, err)
		return fd
	}
	open := func(path string) int { return openFor(unix.O_WRONLY, path) }
	flock := handOff(func() int {
		fd := open(dir + "/f")
		require.NoError(b, unix.Flock(fd, unix.LOCK_EX))
		return fd
	}, func() {})
	b.Run("waiter", func(b *testing.B) {
		rig.CompareTimes(b, handOff(func() int { return open(m.Path("f")) }, func() { m.AwaitWaiters("f", 1) }), flock)
	})
	// A file that is opened to update is not watched for a crash, so its close makes no request.
	b.Run("updater", func(b *testing.B) {
		rig.CompareTimes(b, handOff(func() int { return openFor(unix.O_RDWR, m.Path("f")) }, func() { m.AwaitWaiters("f", 1) }), flock)
	})
	b.Run("exempt", func(b *testing.B) {
		rig.CompareTimes(b, afterPause(func() func() time.Time {
			fd := open(m.Path("free"))
			return func() time.Time {
				_ = unix.Close(fd)
				defer unix.Close(open(m.Path("free")))
				return time.Now()
			}
		}), flock)
	})
	b.Run("empty", func(b *testing.B) {
		request := emptyRequest(b, m.Root)
		rig.CompareTimes(b, afterPause(func() func() time.Time {
			return func() time.Time { request(); return time.Now() }
		}), flock)
	})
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
			rig.Compare(b, reopen(b, full.Path("f")), reopen(b, empty.Path("f")))
		})
	}
}

func BenchmarkDaemonMemory(b *testing.B) {
	for _, waiters := range []int{0, 5000} {
		b.Run(fmt.Sprint(waiters, "-waiters"), func(b *testing.B) {
			m := rig.New(b)
			crowd(b, m, 1, waiters)
			for b.Loop() {
				b.ReportMetric(rig.PeakRSS(b, m.Daemon().PID), "MiB")
			}
		})
	}
}
