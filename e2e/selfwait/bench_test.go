package selfwait_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// seconds runs a Python program that prints a time.
func seconds(b *testing.B, m *rig.Mount, program string) time.Duration {
	b.Helper()
	s, err := strconv.ParseFloat(strings.TrimSpace(m.Within(time.Minute).Run(python(program)...).OK()), 64)
	require.NoError(b, err)
	return time.Duration(s * float64(time.Second))
}

// BenchmarkProvenSelfWait times the end of a wait from when it can be proven.
func BenchmarkProvenSelfWait(b *testing.B) {
	for name, delay := range map[string]string{"at-once": "0", "after-2s": "2"} {
		b.Run(name, func(b *testing.B) {
			m, worst := rig.New(b), time.Duration(0)
			for b.Loop() {
				worst = max(worst, seconds(b, m, `out = open("f", "w"); child = subprocess.Popen(["cat", "f"], stdout=subprocess.PIPE)
time.sleep(`+delay+`); start = time.time(); child.stdout.read(); print(time.time() - start)`))
			}
			b.ReportMetric(worst.Seconds(), "worst-s")
		})
	}
}

// BenchmarkReopenVsExempt reopens a file 1,000 times.
func BenchmarkReopenVsExempt(b *testing.B) {
	for name, reopen := range map[string]string{
		"same-thread":  `open("f").close()`,
		"other-thread": `t = threading.Thread(target=lambda: open("f").close()); t.start(); t.join()`,
		"child":        `subprocess.run(["cat", "f"])`,
	} {
		b.Run(name, func(b *testing.B) {
			program := `out = open("f", "w"); start = time.time()
for _ in range(1000): ` + reopen + `
print(time.time() - start)`
			if name == "same-thread" {
				program = "threading.Thread(target=time.sleep, args=(600,), daemon=True).start()\n" + program
			}
			locked, exempt := rig.New(b), rig.New(b, "--exempt", "f")
			var extra time.Duration
			rig.CompareTimes(b,
				func() time.Duration { extra = seconds(b, locked, program); return extra },
				func() time.Duration { return seconds(b, exempt, program) })
			b.ReportMetric((extra - seconds(b, exempt, program)).Seconds(), "extra-s")
		})
	}
}

func daemonTime(b *testing.B, m *rig.Mount) time.Duration {
	b.Helper()
	const schedulerClock = 2 // see clock_getcpuclockid(3)
	var used unix.Timespec
	require.NoError(b, unix.ClockGettime(int32(^m.Daemon().PID<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// crowd holds files, and has as many threads wait for them. Its arguments are the
// number, the holders' mode, the waiters' modes, and how many files there are.
const crowd = `import resource
n, held, wanted, files, role = int(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]), sys.argv[5]
resource.setrlimit(resource.RLIMIT_NOFILE, (2 * n + 100,) * 2)
threading.stack_size(1 << 16)
flags = {"r": os.O_RDONLY, "w": os.O_WRONLY}
if "hold" in role:
    for i in range(n if held == "r" else files): os.open("f%d" % (i % files), flags[held])
print("ready"); input()
if "wait" in role:
    for i in range(n):
        threading.Thread(target=lambda i=i: os.close(os.open("f%d" % (i % files), flags[wanted[i % len(wanted)]])), daemon=True).start()
        if i == 0: time.sleep(0.2)  # or a reader could come before the first writer
input()`

type crowding struct {
	held, wanted string
	// oneProcess makes the waiters threads of the holder.
	oneProcess bool
	files      int
}

// start returns a mount on which n requests wait, the daemon's time for their
// queueing, and the function that ends it all.
func (c crowding) start(b *testing.B, n int) (m *rig.Mount, used time.Duration, end func()) {
	b.Helper()
	m = rig.New(b)
	m.AllowLog("the history is losing entries") // 5,000 waits end at once, each with nine long commands
	for i := range c.files {
		m.Write(fmt.Sprint("f", i), "data")
	}
	roles := []string{"hold", "wait"}
	if c.oneProcess {
		roles = []string{"hold,wait"}
	}
	var programs []*rig.Process
	for _, role := range roles {
		p := m.Start(append(python(crowd), strconv.Itoa(n), c.held, c.wanted, strconv.Itoa(c.files), role)...)
		p.AwaitOutput("ready")
		programs = append(programs, p)
	}
	before := daemonTime(b, m)
	programs[len(programs)-1].Proceed()
	for start := time.Now(); !strings.Contains(m.Read(".ctl/metrics"), fmt.Sprintf("\ndsfs_waits_total %d\n", n)); {
		require.Less(b, time.Since(start), 2*time.Minute, "the waiters have not all queued")
		time.Sleep(50 * time.Millisecond)
	}
	return m, daemonTime(b, m) - before, func() {
		for _, p := range slices.Backward(programs) {
			p.Kill()
		}
		m.AwaitIdle()
		m.Unmount()
	}
}

// BenchmarkQueue5000Vs500 compares the daemon's time to queue waiters behind as
// many readers, or behind one writer. Linear is 10.
func BenchmarkQueue5000Vs500(b *testing.B) {
	for name, c := range map[string]crowding{
		"writers":             {held: "r", wanted: "w", files: 1},
		"mixed":               {held: "r", wanted: "wr", files: 1},
		"readers":             {held: "w", wanted: "r", files: 1},
		"writers-own-process": {held: "r", wanted: "w", files: 1, oneProcess: true},
	} {
		b.Run(name, func(b *testing.B) {
			queue := func(n int) func() time.Duration {
				return func() time.Duration {
					_, used, end := c.start(b, n)
					end()
					return used
				}
			}
			rig.CompareTimes(b, queue(5000), queue(500))
		})
	}
}

// BenchmarkOpenBesideQueueVsIdle compares the 99th percentile of an unrelated
// open, while 5,000 wait behind 5,000 and the lock table is read every second.
func BenchmarkOpenBesideQueueVsIdle(b *testing.B) {
	busy, _, end := crowding{held: "r", wanted: "wr", files: 1}.start(b, 5000)
	defer end()
	looker := busy.StartSh(`while :; do cat .ctl/locks >/dev/null; sleep 1; done`)
	defer looker.Kill()
	percentile := func(m *rig.Mount) func() time.Duration {
		m.Write("other", "")
		return func() time.Duration {
			var times []time.Duration
			for begun := time.Now(); time.Since(begun) < 3*time.Second; {
				start := time.Now()
				f, err := os.Open(m.Path("other"))
				times = append(times, time.Since(start))
				require.NoError(b, err)
				require.NoError(b, f.Close())
			}
			slices.Sort(times)
			return times[len(times)*99/100]
		}
	}
	rig.CompareTimes(b, percentile(busy), percentile(rig.New(b)))
}

// BenchmarkIdleWaiters reports the share of a processor that 1,000 waiters cost.
func BenchmarkIdleWaiters(b *testing.B) {
	for _, files := range []int{1, 1000} {
		b.Run(fmt.Sprint(files, "-files"), func(b *testing.B) {
			m, _, end := crowding{held: "w", wanted: "r", files: files}.start(b, 1000)
			defer end()
			time.Sleep(12 * time.Second) // until each wait has been logged
			start, before := time.Now(), daemonTime(b, m)
			for b.Loop() {
				time.Sleep(10 * time.Second)
			}
			b.ReportMetric(100*float64(daemonTime(b, m)-before)/float64(time.Since(start)), "%cpu")
		})
	}
}
