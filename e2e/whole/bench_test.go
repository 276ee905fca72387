package whole_test

import (
	"cmp"
	"flag"
	"testing"

	"dsfs/e2e/internal/rig"
)

// BenchmarkWholeRewrite rewrites 1 GiB, until a reader could have it. Its peer is
// what a careful program does on the backing directory.
func BenchmarkWholeRewrite(b *testing.B) {
	m := rig.New(b)
	m.Run("dsfs", "rule", "add", "whole", "*.csv").OK()
	const write = `dd if=/dev/zero bs=1M count=1024 status=none`
	rig.Compare(b,
		func() { m.Sh(write + ` of=f.csv; : <f.csv`).OK() },
		func() { m.In(m.Backing).Sh(write + ` of=peer.tmp conv=fsync; mv peer.tmp peer`).OK() })
}

// BenchmarkWholeAppend adds a line to 1 GiB. Its peer adds one to an empty file.
func BenchmarkWholeAppend(b *testing.B) {
	m := rig.New(b)
	m.Sh(`dsfs rule add whole '*.csv'; head -c 1G /dev/zero >large.csv; : >small.csv`).OK()
	appendTo := func(name string) func() {
		return func() { m.Sh(`for i in {1..100}; do echo line >>$1; done; : <$1`, name).OK() }
	}
	rig.Compare(b, appendTo("large.csv"), appendTo("small.csv"))
}

var peerBinary = flag.String("whole.peer", "", "another build of dsfs, for BenchmarkNoRule to compare with; the default is this one")

// BenchmarkNoRule shows what it costs to watch every writer for a crash. Its peer is a
// mount by another build, such as the last release.
func BenchmarkNoRule(b *testing.B) {
	ours := rig.New(b)
	theirs := rig.Options{Prefix: []string{"sh", "-c", `shift; exec "$0" "$@"`, cmp.Or(*peerBinary, rig.Binary("dsfs"))}}.Mount(b)
	sh := rig.NewShell(b)
	sh.Sh(`mkdir tree; for d in {1..50}; do mkdir tree/$d; head -c 400K /dev/urandom | split -b 4K - tree/$d/; done; tar cf tree.tar tree`).OK()
	for name, script := range map[string]string{
		"untar":   `tar xf "$1/tree.tar" -C "$(mktemp -dp .)"`,
		"recopy":  `cp -r "$1/tree" .`,
		"rewrite": `dd if=/dev/zero of=large bs=128k count=2048 status=none`,
		"echo":    `for i in {1..5000}; do echo $i >small; done`,
	} {
		b.Run(name, func(b *testing.B) {
			in := func(m *rig.Mount) func() { return func() { m.For(b).Sh(script, sh.Dir()).OK() } }
			rig.Compare(b, in(ours), in(theirs))
		})
	}
}
