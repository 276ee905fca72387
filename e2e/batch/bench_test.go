package batch

import (
	"strings"
	"testing"

	"dsfs/e2e/internal/rig"
)

// BenchmarkSplitRecords passes 128 MB of 80-byte records through cat in pieces.
// Its peer does the same with 80-byte lines.
func BenchmarkSplitRecords(b *testing.B) {
	const records = 1_600_000
	m := rig.New(b)
	data := strings.Repeat("x", 75) + "\n"
	m.Write("lines", strings.Repeat("line"+data, records))
	for _, c := range []struct{ name, word, format string }{
		{"fixed", "data", "--recfm fb --lrecl 80"},
		{"zos", "\x00\x50\x00\x00", "--recfm vb"},
		{"gnucobol", "\x00\x4c\x00\x00", "--recfm vb --rdw gnucobol"},
	} {
		b.Run(c.name, func(b *testing.B) {
			m := m.For(b)
			m.Write("records", strings.Repeat(c.word+data, records))
			m.Sh("dsfs alloc records " + c.format).OK()
			split := func(name string) func() {
				return func() { m.Sh(`dsfs map --split 4M "$1" -- cat >/dev/null`, name).OK() }
			}
			rig.Compare(b, split("records"), split("lines"))
		})
	}
}

// BenchmarkRestore runs a job that fails, and so has a 64 MiB dataset restored.
// Its peer is a script that saves a durable copy, and renames that back.
func BenchmarkRestore(b *testing.B) {
	m := rig.New(b)
	m.Write("f", strings.Repeat("x", 64<<20))
	plain := rig.NewShell(b)
	plain.Run("cp", m.Path("f"), "f").OK()
	rig.Compare(b,
		func() { m.Run("dsfs", "run", "--dd", "F:old,keep,restore=f", "--", "false").Exits(1) },
		func() { plain.Sh("cp -a f saved; sync saved .; mv saved f; sync .").OK() })
}
