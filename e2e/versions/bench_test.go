package versions_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/versions"
)

var stored = flag.Int("versions.stored", 100_000, "how many versions BenchmarkAFullStore stores")

// fill stores versions in a backing directory: half of them of one busy file, and half of
// as many removed ones.
func fill(b *testing.B, backing string) {
	b.Helper()
	files, err := store.Open(backing, store.Options{})
	require.NoError(b, err)
	defer files.Close()
	kept, err := versions.Open(files)
	require.NoError(b, err)
	source := filepath.Join(backing, "source")
	for i := range *stored {
		name := "busy"
		if i%2 == 0 {
			name = fmt.Sprint("removed", i)
		}
		require.NoError(b, os.WriteFile(source, []byte("old"), 0o644))
		_, err := kept.Move(unix.AT_FDCWD, source, versions.Note{Name: name, Why: versions.Removed})
		require.NoError(b, err)
	}
	require.NoError(b, kept.SetBounds([]string{"keep-size=100%"}))
}

// BenchmarkAFullStore does each thing on a mount with many versions. Its peer has none.
func BenchmarkAFullStore(b *testing.B) {
	backing := rig.TempDir(b)
	fill(b, backing)
	full, empty := keeping(b, rig.Options{Backing: backing}), keeping(b, rig.Options{})
	rig.Eventually(b, "the versions to be counted", func() bool { return full.Count("versions") >= *stored })
	for _, work := range [][2]string{
		{"open", `for i in {1..2000}; do : <f; done`},
		{"rewrite", `for i in {1..200}; do echo $i >g; done`},
		{"versions", `dsfs versions f`},
		{"undo", `echo 1 >h; echo 2 >h; dsfs undo h`},
		{"rollback", `dsfs rule add whole 'w*'; ulimit -n 4096
			bash -c 'for i in {1..2500}; do exec {fd}>w$i; echo half >&$fd; done; kill -9 $$' || dsfs run --old . -- true`},
	} {
		b.Run(work[0], func(b *testing.B) {
			on := func(m *rig.Mount) func() {
				m.Sh(`echo 1 >f; echo 2 >f`).OK()
				return func() { m.For(b).Sh(work[1]).OK() }
			}
			rig.Compare(b, on(full), on(empty))
		})
	}
	b.Run("mount", func(b *testing.B) {
		remount := func(m *rig.Mount) rig.Work { return rig.Work{Prepare: m.Unmount, Run: m.Remount} }
		rig.ComparePrepared(b, remount(full), remount(empty))
	})
}

// BenchmarkKeepingALargeFile takes the content from 256 MiB under the rule. Its peer does
// the same to a few bytes, so a copy would show as a ratio in the tens.
func BenchmarkKeepingALargeFile(b *testing.B) {
	for _, work := range [][2]string{{"remove", `rm f`}, {"replace", `echo new >g; mv g f`}, {"rewrite", `echo new >f`}} {
		b.Run(work[0], func(b *testing.B) {
			m := keeping(b, rig.Options{})
			of := func(size string) rig.Work {
				return rig.Work{
					Prepare: func() { m.Sh(`: >f; dsfs versions --purge f; head -c $1 /dev/zero >f`, size).OK() },
					Run:     func() { m.Sh(work[1]).OK() },
				}
			}
			rig.ComparePrepared(b, of("256M"), of("10"))
		})
	}
}
