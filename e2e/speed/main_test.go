// Package speed_test measures the filesystem and the locks beside their peers.
package speed_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// A contest is a directory on dsfs, and one on its peer.
type contest struct {
	rig.Shell
	ours, theirs string
}

// againstBacking is passthrough beside the filesystem beneath it.
func againstBacking(b *testing.B) contest {
	b.Helper()
	m := rig.New(b)
	require.Equal(b, "on", m.Status()["passthrough"])
	return contest{m.Shell, m.Root, rig.TempDir(b)}
}

func againstBindfs(b *testing.B, flags ...string) contest {
	b.Helper()
	m, source, mountpoint := rig.New(b, flags...), rig.TempDir(b), rig.TempDir(b)
	rig.CountDaemon(b, m.In("/").Start("bindfs", "-f", source, mountpoint))
	b.Cleanup(func() { _ = unix.Unmount(mountpoint, unix.MNT_DETACH) })
	rig.Eventually(b, "bindfs", func() bool {
		var st unix.Statfs_t
		return unix.Statfs(mountpoint, &st) == nil && st.Type == unix.FUSE_SUPER_MAGIC
	})
	return contest{m.Shell, m.Root, mountpoint}
}

// eachMode runs a benchmark against bindfs with passthrough, and without. Its floor
// is the same with every file exempt, so that nothing is locked.
func eachMode(b *testing.B, run func(*testing.B, contest)) {
	b.Helper()
	b.Run("passthrough-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b)) })
	b.Run("plain-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b, "--passthrough", "off")) })
	b.Run("exempt-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b, "--exempt", "*")) })
}

// emptyRequest returns a call that a mount's daemon answers without doing anything.
func emptyRequest(b *testing.B, root string) func() {
	b.Helper()
	status, err := os.Open(root + "/.ctl/status")
	require.NoError(b, err)
	b.Cleanup(func() { _ = status.Close() })
	return func() {
		if _, err := unix.Fgetxattr(int(status.Fd()), "user.absent", nil); err != unix.ENODATA {
			b.Fatal(err)
		}
	}
}
