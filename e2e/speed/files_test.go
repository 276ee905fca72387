package speed_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// scripts compares the time that a script takes in each directory, after
// another has prepared that.
func (c contest) scripts(b *testing.B, prepare, timed string, args ...string) {
	b.Helper()
	in := func(dir string) rig.Work {
		sh := c.In(dir).Within(5 * time.Minute)
		return rig.Work{Prepare: func() { sh.Sh(prepare, args...).OK() }, Run: func() { sh.Sh(timed, args...).OK() }}
	}
	rig.ComparePrepared(b, in(c.ours), in(c.theirs))
}

// transfers runs a script in the two settings that have targets for them.
func transfers(b *testing.B, prepare, timed string) {
	b.Helper()
	b.Run("passthrough-vs-backing", func(b *testing.B) { againstBacking(b).scripts(b, prepare, timed) })
	b.Run("plain-vs-bindfs", func(b *testing.B) { againstBindfs(b, "--passthrough", "off").scripts(b, prepare, timed) })
}

const write256MiB = `dd if=/dev/zero of=f bs=128k count=2048`

func BenchmarkStreamingWrite(b *testing.B) { transfers(b, `rm -f f`, write256MiB) }

// The touch keeps the FUSE filesystems from serving what they last read.
func BenchmarkStreamingRead(b *testing.B) {
	transfers(b, `test -e f || `+write256MiB+` conv=fsync; touch f`, `dd if=f of=/dev/null bs=128k`)
}

func BenchmarkStreamingReread(b *testing.B) {
	transfers(b, `test -e f || `+write256MiB+` conv=fsync`, `dd if=f of=/dev/null bs=128k`)
}

const write80Bytes = `dd if=/dev/zero of=f ibs=800000 obs=80 count=10`

func BenchmarkWritesOf80Bytes(b *testing.B) { transfers(b, `rm -f f`, write80Bytes) }

// BenchmarkSmallWholeFiles rewrites 600 files under a whole rule, until a reader could have
// them all. Its peer does what a careful program does on bindfs: write, fsync and rename.
// Its floor is a versions rule, which also keeps the old content, but has no verdict and no flush.
func BenchmarkSmallWholeFiles(b *testing.B) {
	for _, rule := range []string{"whole", "versions"} {
		b.Run(rule, func(b *testing.B) { rewriteSmallFiles(b, rule) })
	}
}

func rewriteSmallFiles(b *testing.B, rule string) {
	b.Helper()
	c := againstBindfs(b)
	c.Run("dsfs", "rule", "add", rule, "*.csv").OK()
	const rewrite = `import os, sys
suffix = sys.argv[1]
names = [f"{i}.csv" for i in range(600)]
for name in names:
    fd = os.open(name + suffix, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(fd, b"x" * 2000)
    if suffix: os.fsync(fd)
    os.close(fd)
    if suffix: os.rename(name + suffix, name)
for name in names: os.close(os.open(name, os.O_RDONLY))`
	in := func(dir, suffix string) func() {
		return func() { c.In(dir).Run("python3", "-ISc", rewrite, suffix).OK() }
	}
	rig.Compare(b, in(c.ours, ""), in(c.theirs, ".tmp"))
}

// Each of the shell's two closes is a request, by which dsfs would see a crash.
func BenchmarkRedirections(b *testing.B) {
	eachMode(b, func(b *testing.B, c contest) {
		b.Helper()
		c.scripts(b, `:`, `for i in {1..2000}; do echo $i >f; done`)
	})
}

const opens = 5000

// reopen returns work that opens a 4 KiB file, reads it and closes it, many times.
func reopen(b *testing.B, path string) func() {
	b.Helper()
	buffer := make([]byte, 4096)
	require.NoError(b, os.WriteFile(path, buffer, 0o644))
	return func() {
		for range opens {
			fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err == nil {
				_, err = unix.Read(fd, buffer)
				_ = unix.Close(fd)
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkOpenReadClose(b *testing.B) {
	eachMode(b, func(b *testing.B, c contest) {
		b.Helper()
		rig.Compare(b, reopen(b, c.ours+"/f"), reopen(b, c.theirs+"/f"))
	})
}

// tree runs scripts on 10,000 files of 2 KB in 100 directories, whose archive is $1.
func tree(b *testing.B, prepare, timed string) {
	b.Helper()
	sh := rig.NewShell(b)
	for i := range 10_000 {
		dir := fmt.Sprintf("%s/tree/%d", sh.Dir(), i/100)
		require.NoError(b, os.MkdirAll(dir, 0o755))
		require.NoError(b, os.WriteFile(fmt.Sprint(dir, "/", i), []byte(strings.Repeat("some text\n", 200)), 0o644))
	}
	sh.Run("tar", "cf", "tree.tar", "tree").OK()
	eachMode(b, func(b *testing.B, c contest) {
		b.Helper()
		c.scripts(b, prepare, timed, sh.Dir()+"/tree.tar")
	})
}

// Each archive gets a new directory, since ext4 is slow to reuse inodes that it has just freed.
func BenchmarkUntar(b *testing.B) { tree(b, `:`, `tar xf "$1" -C "$(mktemp -dp .)"`) }

func BenchmarkGrep(b *testing.B) {
	tree(b, `test -e tree || tar xf "$1"`, `grep -r absent tree || test $? = 1`)
}

func BenchmarkRemove(b *testing.B) { tree(b, `tar xf "$1"`, `rm -r tree`) }

// Each client unpacks, reads and removes a quarter of the files, in a directory of its own.
func BenchmarkFourClients(b *testing.B) {
	tree(b, `:`, `
		for first in 0 25 50 75; do
			(cd "$(mktemp -dp .)"; tar xf "$1" $(seq -f tree/%g $first $((first + 24))); grep -rL absent tree >/dev/null || test $? = 1; rm -r tree) &
			clients+=($!)
		done
		for client in "${clients[@]}"; do wait "$client"; done`)
}

// A request that the daemon answers without doing anything is the least that an
// uncached write can cost. The peer makes as many writes of 80 bytes.
func BenchmarkEmptyRoundTrips(b *testing.B) {
	const requests = 100_000
	c := againstBindfs(b, "--passthrough", "off")
	request := emptyRequest(b, c.ours)
	rig.Compare(b, func() {
		for range requests {
			request()
		}
	}, func() { c.In(c.theirs).Within(5 * time.Minute).Sh(write80Bytes).OK() })
}
