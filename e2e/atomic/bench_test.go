package atomic_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"dsfs/e2e/internal/rig"
)

// archive returns a tar file of n files of 4 KiB, a hundred to a directory, beneath tree/.
func archive(b *testing.B, n int) string {
	b.Helper()
	sh := rig.NewShell(b).Within(time.Hour)
	sh.Run("python3", "-ISc", `import io, sys, tarfile
with tarfile.open("tree.tar", "w") as archive:
    for i in range(int(sys.argv[1])):
        entry = tarfile.TarInfo(f"tree/{i // 100}/{i}")
        entry.size = 4096
        archive.addfile(entry, io.BytesIO(bytes(4096)))`, fmt.Sprint(n)).OK()
	return filepath.Join(sh.Dir(), "tree.tar")
}

// untar is work on an empty tree.
func untar(m *rig.Mount, run func()) rig.Work {
	return rig.Work{Run: run, Prepare: func() { m.Within(time.Hour).Sh(`rm -rf tree "$1/.dsfs/versions/tree"; sync -f "$1"`, m.Backing).OK() }}
}

func plainUntar(m *rig.Mount, tar string) func() {
	return func() { m.Within(time.Hour).Sh(`tar xf "$1"; sync -f "$2"`, tar, m.Backing).OK() }
}

// BenchmarkAtomicUntar has a plain untar on the mount, and then sync, as its peer.
func BenchmarkAtomicUntar(b *testing.B) {
	m, tar := rig.New(b), archive(b, 10_000)
	rig.ComparePrepared(b,
		untar(m, func() { m.Within(time.Hour).Run("dsfs", "run", "--atomic", "--", "tar", "xf", tar).OK() }),
		untar(m, plainUntar(m, tar)))
}

// BenchmarkAtomicRollback times only the rollback of that untar, against the same peer.
func BenchmarkAtomicRollback(b *testing.B) {
	m, tar := rig.New(b), archive(b, 10_000)
	var job *rig.Process
	rollback := untar(m, func() {
		job.Proceed()
		job.Wait().Exits(1)
	})
	empty := rollback.Prepare
	rollback.Prepare = func() {
		empty()
		job = paused(m.Within(time.Hour), "tar xf "+tar, "exit 1")
	}
	rig.ComparePrepared(b, rollback, untar(m, plainUntar(m, tar)))
}

// BenchmarkAtomicLargeFile appends to 1 GiB, renames it, removes it and rolls all that
// back. Its peer does so to one line, so a ratio near 1 shows that nothing is copied.
func BenchmarkAtomicLargeFile(b *testing.B) {
	m := rig.New(b)
	m.Sh(`head -c 1G /dev/zero >large; echo line >small; sync -f "$1"`, m.Backing).OK()
	change := func(name string) func() {
		return func() { m.Run(atomically(`f=` + name + `; echo line >>$f; mv $f moved; rm moved; exit 1`)...).Exits(1) }
	}
	rig.Compare(b, change("large"), change("small"))
}

// BenchmarkAtomicScaling compares 100,000 files with 10,000, in time and in the daemon's
// memory. They are all made in a directory that was there before, so each has its own hold.
func BenchmarkAtomicScaling(b *testing.B) {
	large, small := rig.New(b), rig.New(b)
	create := func(m *rig.Mount, n int) rig.Work {
		script := fmt.Sprintf(`for ((i = 0; i < %d; i++)); do echo $i >tree/$i; done`, n)
		return rig.Work{
			Prepare: func() { m.Within(time.Hour).Sh(`rm -rf tree; mkdir tree`).OK() },
			Run:     func() { m.Within(time.Hour).Run(atomically(script)...).OK() },
		}
	}
	rig.ComparePrepared(b, create(large, 100_000), create(small, 10_000))
	b.ReportMetric(rig.PeakRSS(b, large.Daemon().PID)/rig.PeakRSS(b, small.Daemon().PID), "x-memory")
}
