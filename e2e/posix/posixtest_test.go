package posix_test

import (
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestGoFUSESuite(t *testing.T) {
	// OpenSymlinkRace points links at /etc/passwd; let that be a file of ours.
	decoy := rig.TempDir(t) + "/passwd"
	require.NoError(t, os.WriteFile(decoy, []byte("decoy\n"), 0o644))
	require.NoError(t, unix.Mount(decoy, "/etc/passwd", "", unix.MS_BIND, ""))
	defer func() { assert.NoError(t, unix.Unmount("/etc/passwd", unix.MNT_DETACH)) }()

	for name, test := range posixtest.All {
		if name == "FcntlFlockLocksFile" {
			// It wants a process's fcntl locks to conflict with each other, which
			// POSIX forbids. It fails on ext4 too.
			continue
		}
		t.Run(name, func(t *testing.T) {
			var options rig.Options
			switch name {
			case "FcntlFlockSetLk": // a threaded process opens a file twice to write, which by design waits
				options.Flags = []string{"--exempt", "*"}
			case "XAttrLarge": // larger than ext4 can store
				options.Backing = rig.Tmpfs(t, "4m")
			}
			options.Modes(t, func(t *testing.T, m *rig.Mount) {
				defer func() { assert.False(t, t.Skipped(), "the suite skips what a filesystem lacks") }()
				dir, err := os.MkdirTemp(m.Root, "")
				require.NoError(t, err)
				test(t, dir)
			})
		})
	}
}
