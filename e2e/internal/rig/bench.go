package rig

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Compare runs subject and peer alternately, once each to warm up and then once
// each for every iteration of the benchmark. It reports the ratio of their
// median times as x-peer, and returns it.
func Compare(b *testing.B, subject, peer func()) float64 {
	b.Helper()
	return CompareTimes(b, timed(subject), timed(peer))
}

// CompareTimes is Compare for work that times itself, to leave out its setup.
func CompareTimes(b *testing.B, subject, peer func() time.Duration) float64 {
	b.Helper()
	subject()
	peer()
	var ours, theirs []time.Duration
	for b.Loop() {
		// Taking turns to go first cancels what one leaves in the caches.
		if len(ours)%2 == 0 {
			ours = append(ours, subject())
			theirs = append(theirs, peer())
		} else {
			theirs = append(theirs, peer())
			ours = append(ours, subject())
		}
	}
	ratio := median(ours) / median(theirs)
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(theirs), "peer-ns/op")
	b.ReportMetric(ratio, "x-peer")
	return ratio
}

func timed(work func()) func() time.Duration {
	return func() time.Duration {
		start := time.Now()
		work()
		return time.Since(start)
	}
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
