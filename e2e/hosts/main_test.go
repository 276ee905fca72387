// Package hosts_test covers what the host does to a mount: crashes, sysctls,
// freezers, and the system calls that take an unusual way through the kernel.
package hosts_test

import (
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// workbench returns a shell in a directory that holds an empty directory, data,
// on which the test may mount.
func workbench(t *testing.T) rig.Shell {
	t.Helper()
	sh := rig.NewShell(t)
	sh.Run("mkdir", "data").OK()
	t.Cleanup(func() {
		for unix.Unmount(filepath.Join(sh.Dir(), "data"), unix.MNT_FORCE|unix.MNT_DETACH) == nil {
			t.Log("removed a mount that the test left")
		}
	})
	return sh
}
