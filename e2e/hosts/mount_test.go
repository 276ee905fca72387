package hosts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// crashInAJob kills the daemon while a job has damaged the file ledger.
func crashInAJob(m *rig.Mount) {
	m.AllowLog("completing the dispositions")
	m.Write("ledger", "sound")
	job := m.Start("dsfs", "run", "--dd", "L:old,keep,restore=ledger", "--", "sh", "-c", "printf damaged >ledger; echo held; exec cat")
	job.AwaitOutput("held")
	m.KillDaemon()
	job.Wait()
}

func TestDirectoryIsNeverBareAfterACrash(t *testing.T) {
	t.Parallel()
	for name, backing := range map[string]func(testing.TB) string{"directory": rig.TempDir, "filesystem": ownFilesystem} {
		t.Run(name, func(t *testing.T) {
			m := rig.Options{Backing: backing(t), InPlace: true}.Mount(t)
			var stop atomic.Bool
			var watcher sync.WaitGroup
			defer watcher.Wait()
			defer stop.Store(true)
			watcher.Go(func() {
				// Only the bare directory shows .dsfs.
				for !stop.Load() && assert.Error(t, unix.Access(m.Path(".dsfs"), unix.F_OK), "the directory is bare") {
					unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil) //nolint:errcheck // a short sleep is harmless
				}
			})
			for range 3 {
				crashInAJob(m)
				m.Remount()
				assert.Equal(t, "sound", m.Read("ledger"))
			}
		})
	}
}

// ownFilesystem returns the root of a filesystem. The rig's own cleanup may unmount it.
func ownFilesystem(tb testing.TB) string {
	tb.Helper()
	dir := rig.TempDir(tb)
	require.NoError(tb, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	tb.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestFailedMountLeavesACrashedDirectoryCovered(t *testing.T) {
	t.Parallel()
	for _, uid := range []uint32{0, rig.Nobody} {
		m := rig.Options{UID: uid, InPlace: true}.Mount(t)
		crashInAJob(m)
		outside := m.In("/")
		outside.Run("dsfs", "mount", "--log", m.Path("absent/log"), m.Root).Exits(1, m.Path("absent/log"))
		outside.Run("cat", m.Path("ledger")).Exits(1, "not connected")

		outside.Run("dsfs", "mount", "--log", m.Path("log"), m.Root).OK()
		assert.Equal(t, "sound", m.Read("ledger"))
		rig.Eventually(t, "the log", func() bool { return strings.Contains(m.Read("log"), "mounted") })
		outside.Run("dsfs", "unmount", m.Root).OK()
		assert.Equal(t, "sound", m.Stored("ledger"))
	}
}

func TestMountsInsideTheBackingDirectorySurviveACrash(t *testing.T) {
	t.Parallel()
	dir := ownFilesystem(t)
	rig.NewShell(t).In(dir).Sh("mkdir inner; mount -t tmpfs none inner; printf below >inner/f").OK()
	m := rig.Options{Backing: dir, InPlace: true}.Mount(t)
	m.KillDaemon()
	m.Remount()
	assert.Equal(t, "below", m.Read("inner/f"))
}

func TestAbortedMountStaysCovered(t *testing.T) {
	t.Parallel()
	m := rig.Options{InPlace: true}.Mount(t)
	m.Write("f", "data")
	holder := m.Hold(rig.SHR, "f")
	require.ErrorIs(t, unix.Unmount(m.Root, unix.MNT_FORCE), unix.EBUSY)
	m.AllowLog("aborted the mount")
	m.Daemon().Wait().Exits(1, "aborted the mount")
	holder.Kill()
	m.In("/").Run("cat", m.Path("f")).Exits(1, "not connected")
	m.Remount()
	assert.Equal(t, "data", m.Read("f"))
}

func TestMountInPlaceNamesWhoBypassesIt(t *testing.T) {
	t.Parallel()
	sh := workbench(t)
	sh.Sh("mkdir data/sub data2; echo x >data/mapped").OK()
	start := func(script string) *rig.Process {
		p := sh.StartSh(script)
		p.AwaitOutput("ready")
		return p
	}
	writer := start("exec 9>data/upload; echo ready; read -r")
	resident := start(`cd data/sub; echo ready; read -r; cd "$PWD"; test -e ../.ctl`)
	mapper := start(`exec python3 -c 'import mmap, os
m = mmap.mmap(os.open("data/mapped", os.O_RDWR), 0)
os.closerange(3, 99); print("ready", flush=True); input()'`)
	start("cd data2; exec 9>f; echo ready; read -r")

	said := sh.Run("dsfs", "mount", "data").Exits(0).Stderr
	data := filepath.Join(sh.Dir(), "data")
	assert.Regexp(t, fmt.Sprintf(`pid %d .* has %s/upload open`, writer.PID, data), said)
	assert.Regexp(t, fmt.Sprintf(`pid %d .* working directory in %s/sub`, resident.PID, data), said)
	assert.Regexp(t, fmt.Sprintf(`pid %d .* has %s/mapped open`, mapper.PID, data), said)
	assert.Equal(t, 3, strings.Count(said, "\n"), said)
	assert.Equal(t, 3, strings.Count(sh.Run("cat", "data/.ctl/log").OK(), "bypassing dsfs"))
	resident.Proceed()
	resident.Wait().OK()
	sh.Run("dsfs", "unmount", "data").OK()
}

// ssh and a shell's $(...) wait until no thread of the daemon has their pipe open.
func TestMountLetsGoOfItsCallersPipes(t *testing.T) {
	t.Parallel()
	workbench(t).Sh(`dsfs mount data 2>&1 5>&1 | cat; dsfs unmount data`).OK()
}

// The sysctl is the whole machine's, so the test shows the daemon a copy.
func TestMountWarnsOfARequestTimeout(t *testing.T) {
	t.Parallel()
	sh := workbench(t)
	const mount = `mount -t tmpfs none /proc/sys/fs; mkdir /proc/sys/fs/fuse; echo $2 >/proc/sys/fs/fuse/$1
		dsfs mount data; dsfs unmount data`
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		sh.Run("unshare", "--mount", "sh", "-ec", mount, "sh", name, "90").Exits(0, "more than 90 s", "sysctl fs.fuse."+name+"=0")
	}
	assert.Empty(t, sh.Run("unshare", "--mount", "sh", "-ec", mount, "sh", "max_request_timeout", "0").Exits(0).Stderr)
}

func TestGeneralMountOptions(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "-o", `strictatime,nosymfollow,context="system_u:object_r:tmp_t:s0:c1,c2"`)
	m.Write("f", "data")
	require.NoError(t, os.Symlink("f", m.Path("link")))
	m.Run("cat", "link").Exits(1, "Too many levels")
	assert.NotContains(t, m.Run("findmnt", "-no", "OPTIONS", m.Root).OK(), "relatime")

	user := rig.Options{UID: rig.Nobody, Flags: []string{"-o", "lazytime,nodiratime,strictatime"}}.Mount(t)
	user.Write("f", "data")
}

func TestMountSaysWhatItCouldNotRestore(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	crashInAJob(m)
	outside := m.In("/")
	outside.Sh(`find "$1/.dsfs" -name '*.old' -type f -exec truncate -s 1 {} +`, m.Backing).OK()
	outside.Run("dsfs", "mount", m.Backing, m.Root).Exits(0, "ERROR", "ledger")
	outside.Run("dsfs", "unmount", m.Root).OK()
}
