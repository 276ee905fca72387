package whole_test

import (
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
