// Package speed_test measures the filesystem and the locks beside their peers.
package speed_test

import (
	"os"
	"testing"
	"time"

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
	m := rig.New(b, flags...)
	return contest{m.Shell, m.Root, mountPeer(b, bindfs)}
}

// loopbackAgainstBindfs is a floor. go-fuse's own example serves in parallel and uses
// passthrough, but locks nothing and keeps nothing for a successor.
func loopbackAgainstBindfs(b *testing.B) contest {
	b.Helper()
	sh := rig.NewShell(b)
	program := sh.Dir() + "/loopback"
	sh.In(rig.Source(".")).Within(5*time.Minute).Run("go", "build", "-o", program, "github.com/hanwen/go-fuse/v2/example/loopback").OK()
	return contest{sh, mountPeer(b, `exec `+program+` -q -directmount "$2" "$1"`), mountPeer(b, bindfs)}
}

const bindfs = `exec bindfs -f "$1" "$2"`

// mountPeer starts a script that serves the directory $1 at $2, and returns that mountpoint.
func mountPeer(b *testing.B, script string) string {
	b.Helper()
	source, mountpoint := rig.TempDir(b), rig.TempDir(b)
	rig.CountDaemon(b, rig.NewShell(b).StartSh(script, source, mountpoint))
	b.Cleanup(func() { _ = unix.Unmount(mountpoint, unix.MNT_DETACH) })
	rig.Eventually(b, script, func() bool {
		var st unix.Statfs_t
		return unix.Statfs(mountpoint, &st) == nil && st.Type == unix.FUSE_SUPER_MAGIC
	})
	return mountpoint
}

// eachMode runs a benchmark against bindfs with passthrough, and without. Its floors
// are the same with every file exempt, so that nothing is locked, and go-fuse's example.
func eachMode(b *testing.B, run func(*testing.B, contest)) {
	b.Helper()
	b.Run("passthrough-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b)) })
	b.Run("plain-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b, "--passthrough", "off")) })
	b.Run("exempt-vs-bindfs", func(b *testing.B) { run(b, againstBindfs(b, "--exempt", "*")) })
	b.Run("loopback-vs-bindfs", func(b *testing.B) { run(b, loopbackAgainstBindfs(b)) })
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
