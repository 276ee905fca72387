// Package batch tests DDs, dispositions, records and generations.
package batch

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/proc"
)

func TestMain(m *testing.M) { rig.Main(m) }

// absent is the content of a name that leads nowhere.
const absent = "(absent)"

// job returns the command line that runs a script with flags.
func job(script string, flags ...string) []string {
	return slices.Concat([]string{"dsfs", "run"}, flags, []string{"--", "sh", "-ec", script})
}

// midJob starts a job, and returns once the script has run. The job then lasts
// until Release, or until it is killed.
func midJob(sh rig.Shell, script string, flags ...string) *rig.Process {
	p := sh.Start(job(script+"\necho held; exec cat", flags...)...)
	p.AwaitOutput("held")
	return p
}

// content reads a dataset through the mount, and so waits for its holders.
func content(tb testing.TB, m *rig.Mount, name string) string {
	tb.Helper()
	data, err := os.ReadFile(m.Path(name))
	if os.IsNotExist(err) {
		return absent
	}
	require.NoError(tb, err)
	return string(data)
}

func list(tb testing.TB, dir string) (names []string) {
	tb.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(tb, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func journal(tb testing.TB, m *rig.Mount) []string {
	tb.Helper()
	return list(tb, filepath.Join(m.Backing, ".dsfs/local/txn"))
}

// mountOver mounts a dsfs whose backing directory is a new filesystem.
func mountOver(t *testing.T, fsType, options string) *rig.Mount {
	t.Helper()
	dir := rig.TempDir(t)
	require.NoError(t, unix.Mount("none", dir, fsType, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return rig.Options{Backing: dir}.Mount(t)
}

// freeze stops a process, so that it cannot react to what happens next.
func freeze(t *testing.T, p *rig.Process) {
	t.Helper()
	p.Signal(unix.SIGSTOP)
	rig.Eventually(t, "the process to stop", func() bool {
		st, err := proc.ReadStat(p.PID)
		return err != nil || st.State == 'T' || st.State == 'Z'
	})
}
