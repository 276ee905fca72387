package sysplex_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

// dropInputs writes in/0 and on, straight into the backing directory.
func (p *plex) dropInputs(n int) {
	p.tb.Helper()
	for _, dir := range []string{"in", "out"} {
		require.NoError(p.tb, os.MkdirAll(filepath.Join(p.backing, dir), 0o755))
	}
	for i := range n {
		require.NoError(p.tb, os.WriteFile(filepath.Join(p.backing, "in", fmt.Sprint(i)), fmt.Appendln(nil, i), 0o644))
	}
}

// countArrivals returns a function that tells how often a name has been made or
// replaced in a directory.
func countArrivals(t *testing.T, dir string) func() int {
	t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO)
	require.NoError(t, err)
	return func() int {
		pending, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		require.NoError(t, err)
		return pending / (2 * unix.SizeofInotifyEvent) // a short name is padded to the size of an event
	}
}

func TestAShareOutlivesItsRunnersAndADaemon(t *testing.T) {
	t.Parallel()
	const items = 900
	p := newPlex(t, etcdtest.Options{})
	p.dropInputs(items)
	published := countArrivals(t, filepath.Join(p.backing, "out"))
	await := func(n int) {
		for published() < n {
			last := published()
			rig.Eventually(t, "progress", func() bool { return published() > min(last+50, n-1) })
		}
	}
	a, b, c := p.trio(2 * shortLease)
	start := func(h *host) *rig.Process {
		return h.Within(2 * time.Minute).StartSh(`exec dsfs map -j 4 --share night --out "$PWD/out/{/}" in/* -- cat`)
	}
	onA, onB, onC := start(a), start(b), start(c)
	await(items / 6)
	onB.Kill()
	onB = start(b)
	await(items / 3)
	a.KillDaemon()
	onA.Wait().Exits(1)
	await(items / 2)
	require.NoError(t, syscall.Kill(onC.PID, syscall.SIGTERM))
	onC.Wait().Exits(143)
	onC = start(c)
	onB.Wait().OK()
	assert.Equal(t, items, published(), "a runner exits only when all are done")
	onC.Wait().OK()

	assert.Equal(t, items, published(), "each output is published once")
	b.In(p.backing).Sh(`diff -r in out`).OK()
}

func TestAWatcherSeesFilesFromOtherHosts(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	p.dropInputs(1)
	a, b := p.join("a", longLease), p.join("b", longLease)
	watcher := a.Start("dsfs", "map", "--watch", "in/*", "--", "cat")
	watcher.AwaitOutput("0\n")
	writer := b.StartSh(`{ echo half; read -r; echo whole; } >in/slow`)
	b.AwaitWaiters("in/slow", 1)
	writer.Proceed()
	watcher.AwaitOutput("whole\n")
	b.Write("in/last", "last\n")
	watcher.AwaitOutput("last\n")
	watcher.Signal(syscall.SIGTERM)
	assert.Equal(t, "0\nhalf\nwhole\nlast\n", watcher.Wait().Exits(143).Stdout)
}

// runShare runs a new share to its end, with a runner of one worker on each host.
func runShare(hosts []*host, command string) func() {
	return func() {
		var runners []*rig.Process
		name := fmt.Sprint(time.Now().UnixNano())
		for _, h := range hosts {
			runners = append(runners, h.Within(10*time.Minute).StartSh(`dsfs map -j 1 --share $1 --out out/$1/{/} in/* -- `+command, name))
		}
		for _, runner := range runners {
			runner.Wait().OK()
		}
	}
}

// The target is 0.37.
func BenchmarkThreeRunnersBesideOne(b *testing.B) {
	p := newPlex(b, etcdtest.Options{})
	p.dropInputs(60)
	x, y, z := p.trio(longLease)
	rig.Compare(b, runShare([]*host{x, y, z}, "sleep 0.2"), runShare([]*host{x}, "sleep 0.2"))
}

// The target is the same processor time for each item, at any size.
func BenchmarkARunnersCostForEachItem(b *testing.B) {
	for _, size := range [][2]int{{500, 1}, {5000, 1}, {5000, 3}, {5000, 6}} {
		items, runners := size[0], size[1]
		b.Run(fmt.Sprintf("%d-items-%d-runners", items, runners), func(b *testing.B) {
			p := newPlex(b, etcdtest.Options{})
			p.dropInputs(items)
			var hosts []*host
			for i := range runners {
				hosts = append(hosts, p.join(strings.Repeat("h", i+1), longLease))
			}
			before := childTime(b)
			for b.Loop() {
				runShare(hosts, "true")()
			}
			b.ReportMetric(float64((childTime(b)-before).Microseconds())/float64(b.N*items), "µs/item")
		})
	}
}

// childTime returns the processor time of the commands that have exited.
func childTime(tb testing.TB) time.Duration {
	tb.Helper()
	var usage unix.Rusage
	require.NoError(tb, unix.Getrusage(unix.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
