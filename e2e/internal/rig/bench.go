package rig

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Compare runs subject and peer alternately, once each to warm up and then once
// each for every iteration of the benchmark. It reports the ratio of their
// median times as x-peer, and returns it. It also reports the processor time that
// the daemons used for each.
func Compare(b *testing.B, subject, peer func()) float64 {
	b.Helper()
	return ComparePrepared(b, Work{Run: subject}, Work{Run: peer})
}

// Work is one side of a comparison. Prepare may be nil, and is not measured.
type Work struct{ Prepare, Run func() }

// ComparePrepared is Compare for work that needs setting up each time.
func ComparePrepared(b *testing.B, subject, peer Work) float64 {
	b.Helper()
	var ours, theirs []time.Duration
	ratio := CompareTimes(b, subject.timed(&ours), peer.timed(&theirs))
	b.ReportMetric(median(ours[1:])/1e6, "daemon-cpu-ms")
	if len(theirs) > 0 {
		b.ReportMetric(median(theirs[1:])/1e6, "peer-daemon-cpu-ms")
	}
	return ratio
}

// timed returns a function that does the work, and appends the daemons' processor time to cpu.
func (w Work) timed(cpu *[]time.Duration) func() time.Duration {
	return func() time.Duration {
		if w.Prepare != nil {
			w.Prepare()
		}
		used, start := daemonTime(), time.Now()
		w.Run()
		took := time.Since(start)
		*cpu = append(*cpu, daemonTime()-used)
		return took
	}
}

// daemons has the filesystem daemons of the benchmark in progress.
var daemons []*Process

// CountDaemon adds a process to those whose processor time Compare reports. Each
// mount's daemon is one already.
func CountDaemon(b *testing.B, p *Process) {
	b.Helper()
	daemons = append(daemons, p)
	b.Cleanup(func() { daemons = slices.DeleteFunc(daemons, func(other *Process) bool { return other == p }) })
}

func daemonTime() (total time.Duration) {
	for _, p := range daemons {
		const scheduled = 2 // as clock_getcpuclockid(3) makes a process's clock
		var used unix.Timespec
		if unix.ClockGettime(int32(^p.PID<<3|scheduled), &used) == nil {
			total += time.Duration(used.Nano())
		}
	}
	return total
}

// CompareTimes is Compare for work that times itself. It reports no processor time.
func CompareTimes(b *testing.B, subject, peer func() time.Duration) float64 {
	b.Helper()
	if earlierBinaries() != "" { // the other process measures the peer
		peer = func() time.Duration { return 0 }
	}
	require.NoError(b, passTurn())
	subject()
	peer()
	var ours, theirs []time.Duration
	for b.Loop() {
		require.NoError(b, passTurn())
		// Taking turns to go first cancels what one leaves in the caches.
		if len(ours)%2 == 0 {
			ours = append(ours, subject())
			theirs = append(theirs, peer())
		} else {
			theirs = append(theirs, peer())
			ours = append(ours, subject())
		}
	}
	require.NoError(b, passTurn())
	ratio := median(ours) / median(theirs)
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(theirs), "peer-ns/op")
	b.ReportMetric(ratio, "x-peer")
	return ratio
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[(len(times)-1)/2]+times[len(times)/2]) / 2
}

// PeakRSS returns the most memory that a running process has had resident, in MiB.
func PeakRSS(tb testing.TB, pid int) float64 {
	tb.Helper()
	peak, err := peakRSS(pid)
	require.NoError(tb, err)
	return peak
}

// WaitPeakRSS is Wait, and also samples the process's PeakRSS until it exits.
// The figure from wait(2) would include the memory of the test that forked it.
func (p *Process) WaitPeakRSS() (Result, float64) {
	p.tb.Helper()
	var peak float64
	poll(p.timeout, func() bool {
		now, _ := peakRSS(p.PID) // 0 once it has exited
		peak = max(peak, now)
		return !p.Running()
	})
	return p.Wait(), peak
}

func peakRSS(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}
