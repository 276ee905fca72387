package work_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/proc"
)

// benchMount returns a mount whose shell has the number of processors as $J.
func benchMount(b *testing.B) *rig.Mount {
	b.Helper()
	m := rig.New(b)
	m.Shell = m.Within(20*time.Minute).Env("J="+strconv.Itoa(runtime.NumCPU()), "HOME="+rig.TempDir(b))
	return m
}

// plainCopy returns a shell for a peer, in a plain directory that has a copy of the
// mount's file or directory.
func plainCopy(b *testing.B, m *rig.Mount, name string) rig.Shell {
	b.Helper()
	sh := m.In(rig.TempDir(b))
	sh.Run("cp", "-r", filepath.Join(m.Backing, name), ".").OK()
	return sh
}

func script(sh rig.Shell, text string) func() { return func() { sh.Sh(text).OK() } }

func smallFiles(b *testing.B) (mount, plain rig.Shell) {
	b.Helper()
	m := benchMount(b)
	for i := range 2000 {
		m.Write(fmt.Sprintf("in/%04d", i), strings.Repeat(fmt.Sprintln("a line of file", i), 50))
	}
	return m.Shell, plainCopy(b, m, "in")
}

const xargs = `printf '%s\0' in/* | xargs -0 -P $J -n 1 wc -l >/dev/null`

// The target is 1.3.
func BenchmarkMapBesideXargs(b *testing.B) {
	mount, plain := smallFiles(b)
	rig.Compare(b, script(mount, `dsfs map -j $J in/* -- wc -l >/dev/null`), script(plain, xargs))
}

// This is the floor of BenchmarkMapBesideXargs: each file is opened through the
// mount, and nothing else is done for it.
func BenchmarkXargsOnTheMountBesideXargs(b *testing.B) {
	mount, plain := smallFiles(b)
	rig.Compare(b, script(mount, xargs), script(plain, xargs))
}

func BenchmarkQueueBesideXargs(b *testing.B) {
	mount, plain := smallFiles(b)
	rig.Compare(b,
		script(mount, `q=$(dsfs work new -j $J); printf '%s\0' in/* | dsfs work queue $q --from - -0 -- wc -l; dsfs work sync $q >/dev/null`),
		script(plain, xargs))
}

// The target is 0.33.
func BenchmarkMapOutputsBesideParallel(b *testing.B) {
	mount, plain := smallFiles(b)
	outputsBesideParallel(b, mount, plain, script(mount, `dsfs map -j $J --out out/{/} in/* -- wc -l`))
}

// This is the floor of BenchmarkMapOutputsBesideParallel: each command is given its two files
// on the mount, and its output is flushed. There is no job, no journal and no publishing.
func BenchmarkBareOutputsBesideParallel(b *testing.B) {
	mount, plain := smallFiles(b)
	inputs, err := filepath.Glob(mount.Dir() + "/in/*")
	require.NoError(b, err)
	count := func(input string) error {
		in, err := os.Open(input)
		if err != nil {
			return err
		}
		defer in.Close()
		out, err := os.Create(mount.Dir() + "/out/" + filepath.Base(input))
		if err != nil {
			return err
		}
		defer out.Close()
		command := exec.Command("/usr/bin/wc", "-l")
		command.Stdin, command.Stdout = in, out
		return errors.Join(command.Run(), out.Sync())
	}
	outputsBesideParallel(b, mount, plain, func() {
		var workers sync.WaitGroup
		for share := range slices.Chunk(inputs, len(inputs)/runtime.NumCPU()) {
			workers.Go(func() {
				for _, input := range share {
					assert.NoError(b, count(input))
				}
			})
		}
		workers.Wait()
	})
}

func outputsBesideParallel(b *testing.B, mount, plain rig.Shell, run func()) {
	b.Helper()
	// The old outputs are kept, since ext4 with no journal is slow to make files just after others were removed.
	const fresh = `[ ! -d out ] || mv out "$(mktemp -d old.XXXXXX)"; mkdir out`
	rig.ComparePrepared(b,
		rig.Work{Prepare: script(mount, fresh), Run: run},
		rig.Work{Prepare: script(plain, fresh), Run: script(plain, `parallel --will-cite -j $J 'wc -l <{} >out/{/}' ::: in/*`)})
}

// writeText writes a dataset of lines that compress as a log does.
func writeText(tb testing.TB, m *rig.Mount, name string, mebibytes int) {
	tb.Helper()
	random := rand.New(rand.NewPCG(1, 1))
	var block []byte
	for len(block) < 1<<20 {
		block = fmt.Appendf(block, "2026-03-%02d account %06d posted %d.%02d to ledger %d\n",
			random.IntN(28), random.IntN(1e6), random.IntN(5000), random.IntN(100), random.IntN(9))
	}
	file, err := os.Create(m.Path(name))
	require.NoError(tb, err)
	for range mebibytes {
		_, err := file.Write(block)
		require.NoError(tb, err)
	}
	require.NoError(tb, file.Close())
}

// The target is 0.9.
func BenchmarkSplitBesidePipepart(b *testing.B) {
	m := benchMount(b)
	writeText(b, m, "big", 64)
	rig.Compare(b,
		script(m.Shell, `rm -f big.gz; dsfs map -j $J --split 1M --out big.gz big -- gzip`),
		script(plainCopy(b, m, "big"), `rm -f big.gz; parallel --will-cite -j $J -k --pipepart --block 1M -a big gzip >big.gz`))
}

// peakWithChildren samples the peak memory of a process and its children, which
// for a runner are its workers, until it exits. It returns their sum in MiB.
func peakWithChildren(pid int) (total float64) {
	peaks := map[int]float64{}
	for ; rig.Alive(pid); time.Sleep(50 * time.Millisecond) {
		for _, other := range proc.All() {
			if st, err := proc.ReadStat(other); err == nil && (other == pid || st.Parent == pid) {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", other))
				_, rest, _ := strings.Cut(string(status), "VmHWM:")
				var kib float64
				_, _ = fmt.Sscan(rest, &kib) // 0 once it has exited
				peaks[other] = max(peaks[other], kib/1024)
			}
		}
	}
	for _, peak := range peaks {
		total += peak
	}
	return total
}

// The target is 100 MiB, for the runner and its workers together.
func BenchmarkMemoryOfA2GiBInput(b *testing.B) {
	m := benchMount(b)
	writeText(b, m, "big", 2048)
	for _, c := range [][2]string{
		{"whole", "--out out big -- cat"},
		{"printed", "big -- cat >/dev/null"},
		{"split", "--split 64M --out out big -- cat"},
		{"split-printed", "--split 64M --csv big -- cat >/dev/null"},
		{"split-stdin", "--split 64M --out out - -- cat <big"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for m := m.For(b); b.Loop(); {
				run := m.StartSh("rm -f out; exec dsfs map " + c[1])
				b.ReportMetric(peakWithChildren(run.PID), "MiB")
				run.Wait().OK()
			}
		})
	}
}

// The targets are 200 MiB, and the same time for each item at both sizes.
func BenchmarkManyItems(b *testing.B) {
	for _, items := range []int{10_000, 100_000} {
		b.Run(strconv.Itoa(items), func(b *testing.B) {
			for m := benchMount(b); b.Loop(); {
				began := time.Now()
				pid, err := strconv.Atoi(strings.TrimSpace(m.Sh(`dsfs work new -j $J --name q >/dev/null; dsfs work pause q
					seq $1 | dsfs work queue q --from - --old data/{} -- true; dsfs work wait q
					sed -n 's/^pid: //p' .ctl/work/q/status`, strconv.Itoa(items)).OK()))
				require.NoError(b, err)
				b.ReportMetric(float64(time.Since(began).Microseconds())/float64(items), "µs/item")
				b.ReportMetric(rig.PeakRSS(b, pid), "MiB")
				m.Run("dsfs", "work", "sync", "q").OK()
			}
		})
	}
}

// The target is 0.7.
func BenchmarkSplitStdinBesidePipe(b *testing.B) {
	m := benchMount(b)
	writeText(b, m, "big", 64)
	rig.Compare(b,
		script(m.Shell, `rm -f big.gz; cat big | dsfs map -j $J --split 1M --out big.gz - -- gzip`),
		script(plainCopy(b, m, "big"), `rm -f big.gz; cat big | parallel --will-cite -j $J -k --pipe --block 1M gzip >big.gz`))
}

var manyDone = flag.Int("done.many", 50_000, "how many files are done already in the larger benchmarks of --watch and --resume")

// timedFiles is how many new files a round of those benchmarks has.
const timedFiles = 200

// A backlog is a mount on which a map has done some files already.
type backlog struct {
	*rig.Mount
	b     *testing.B
	files int
}

const copyAll = ` -j $J --out out/{/} `

func newBacklog(b *testing.B, files int) *backlog {
	b.Helper()
	l := &backlog{Mount: benchMount(b), b: b}
	require.NoError(b, os.Mkdir(filepath.Join(l.Backing, "in"), 0o755))
	l.deliver(l.Backing, files)
	l.Sh(`find in -type f | dsfs map --from -` + copyAll + `-- cat`).OK()
	return l
}

// deliver writes new files to the directory in below root, and returns their names.
func (l *backlog) deliver(root string, files int) (names []string) {
	for range files {
		l.files++
		names = append(names, fmt.Sprint("in/", l.files))
		require.NoError(l.b, os.WriteFile(filepath.Join(root, names[len(names)-1]), fmt.Appendln(nil, l.files), 0o644))
	}
	return names
}

// compareBacklogs reports the time for each file with many done, as a ratio to that with
// 500 done. prepare returns a round, which returns its time for each file.
func compareBacklogs(b *testing.B, prepare func(*backlog) func() time.Duration) {
	b.Helper()
	rig.CompareTimes(b, prepare(newBacklog(b, *manyDone)), prepare(newBacklog(b, 500)))
}

// The target is 1.5. The files that are done stay in the watched directory.
func BenchmarkWatchWithManyDoneBesideFew(b *testing.B) {
	compareBacklogs(b, func(l *backlog) func() time.Duration {
		watcher := l.StartSh(`exec dsfs map --watch` + copyAll + `'in/*' -- cat`)
		b.Cleanup(func() { watcher.Kill() })
		await := func(names []string) {
			for _, name := range names {
				for syscall.Access(filepath.Join(l.Backing, "out", filepath.Base(name)), 0) != nil {
					require.True(b, watcher.Running(), "the watcher has ended")
					time.Sleep(time.Millisecond)
				}
			}
		}
		await(l.deliver(l.Root, 1)) // its first scan is over
		return func() time.Duration {
			began := time.Now()
			await(l.deliver(l.Root, timedFiles))
			return time.Since(began) / timedFiles
		}
	})
}

// The target is 1.5. Only new files are named, so this is the cost of a long journal.
func BenchmarkResumeWithManyDoneBesideFew(b *testing.B) {
	compareBacklogs(b, func(l *backlog) func() time.Duration {
		return func() time.Duration {
			names := l.deliver(l.Root, timedFiles)
			began := time.Now()
			l.Sh(`dsfs map --resume`+copyAll+`"$@" -- cat`, names...).OK()
			return time.Since(began) / timedFiles
		}
	})
}

// The target is 1.5. Every file is named, and found done.
func BenchmarkSkippingManyDoneBesideFew(b *testing.B) {
	compareBacklogs(b, func(l *backlog) func() time.Duration {
		return func() time.Duration {
			began := time.Now()
			l.Sh(`find in -type f | dsfs map --resume --from -` + copyAll + `-- cat`).OK()
			return time.Since(began) / time.Duration(l.files)
		}
	})
}
