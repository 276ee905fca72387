// Package whole_test checks the whole and upload rules with real writers.
package whole_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestMain(m *testing.M) {
	etcdtest.Init()
	rig.Main(m, "dsfs-sysplex")
}

// absent is what content returns for a file that does not exist.
const absent = "absent"

// modes runs a test with passthrough and without, with every *.csv written whole.
func modes(t *testing.T, o rig.Options, test func(*testing.T, *rig.Mount)) {
	t.Helper()
	o.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("dsfs", "rule", "add", "whole", "*.csv").OK()
		test(t, m)
		assertNothingLeft(t, m)
	})
}

func assertNothingLeft(t *testing.T, m *rig.Mount) {
	t.Helper()
	m.AwaitIdle()
	for _, pattern := range []string{".dsfs/local/txn/*", ".dsfs/systems/*/txn/*"} {
		left, err := filepath.Glob(filepath.Join(m.Backing, pattern))
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

// content reads a file as any program would.
func content(m *rig.Mount, name string) string {
	r := m.Run("cat", name)
	if r.Status != 0 {
		r.Exits(1, "No such file")
		return absent
	}
	return r.Stdout
}

func python(program string) []string {
	return []string{"python3", "-uIS", "-c", "import mmap, os, sys\n" + program}
}

// pausedWriter starts a shell that has run opening, which leaves a file open. It
// runs rest once told to proceed.
func pausedWriter(sh rig.Shell, opening, rest string) *rig.Process {
	p := sh.StartSh(opening + `; echo paused >&2; read -r; ` + rest)
	p.AwaitOutput("paused")
	return p
}
