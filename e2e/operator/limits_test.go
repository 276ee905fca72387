package operator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestOnlyTheLeakerOfControlFilesFails(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	var flags []string
	for i := range 200 { // a table of about 0.7 MB
		flags = append(flags, "--old", fmt.Sprint(strings.Repeat(strings.Repeat("x", 200)+"/", 15), i))
	}
	m.HoldJob(flags...)
	alice := m.As(rig.Alice)
	for _, name := range []string{"locks.json", "events", "history"} {
		leaker := alice.Start("python3", "-uc", `import os, sys
try:
    for _ in range(200): os.open(sys.argv[1], os.O_RDONLY)
except OSError as e: print(e.strerror)
print("done"); sys.stdin.read()`, ".ctl/"+name)
		leaker.AwaitOutput("done")
		assert.Contains(t, leaker.Stdout(), "Too many open files", name)
		alice.Run("dsfs", "locks").Exits(1, "share of the daemon", "close some")
		alice.Run("cat", ".ctl/status").OK()
		m.As(rig.Bob).Sh("dsfs locks; exec <.ctl/" + name).OK()
		m.Run("dsfs", "why").OK()
		leaker.Release()
		rig.Eventually(t, "the share to be free", func() bool { return alice.Run("dsfs", "locks").Status == 0 })
	}
}

func TestLargeJobsCountTowardsTheirUsersShare(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	alice := m.As(rig.Alice)
	dataset := strings.Repeat("x", 200)
	m.Write(dataset, "")
	large := slices.Concat([]string{"dsfs", "run"}, slices.Repeat([]string{"--shr", dataset}, 200), []string{"--", "true"})
	for _, name := range []string{"job", "concat/new"} {
		running := alice.HoldJob()
		leaker := alice.Start("python3", "-uc", `import os, sys
try:
    for _ in range(1000): os.write(os.open(sys.argv[1], os.O_RDWR), b" " * 100_000)
except OSError as e: print(e.strerror)
print("done"); sys.stdin.read()`, ".ctl/"+name)
		leaker.AwaitOutput("done")
		assert.Contains(t, leaker.Stdout(), "Too many open files", name)
		alice.Run(large...).Exits(125, "share of the daemon")
		running.Release()
		m.As(rig.Bob).Run(large...).OK()
		leaker.Release()
		rig.Eventually(t, "the share to be free", func() bool { return alice.Run(large...).Status == 0 })
	}
}

// stuckStorage mounts a filesystem on dir, and returns what makes it stop
// answering until the test's own cleanups begin.
func stuckStorage(t *testing.T, dir string) (stick func(testing.TB)) {
	t.Helper()
	sh := rig.NewShell(t)
	server := sh.Start("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", sh.Dir(), dir)
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	rig.Eventually(t, "bindfs", func() bool { mounted, _ := mountinfo.Mounted(dir); return mounted })
	return func(tb testing.TB) {
		tb.Helper()
		tb.Cleanup(func() { server.Signal(unix.SIGCONT) })
		stop(tb, server)
	}
}

func TestReportsAnswerWhileStorageIsStuck(t *testing.T) {
	t.Parallel()
	for _, stuck := range []string{"dir", "."} {
		for _, passthrough := range []string{"auto", "off"} {
			t.Run(stuck+","+passthrough, func(t *testing.T) {
				t.Parallel()
				backing := rig.TempDir(t)
				require.NoError(t, os.MkdirAll(filepath.Join(backing, stuck), 0o755))
				stick := stuckStorage(t, filepath.Join(backing, stuck))
				m := rig.Options{Backing: backing, Flags: []string{"--allow-other", "--passthrough", passthrough}}.Mount(t)
				m.AllowLog("losing entries")
				m.Write("dir/f", "")
				m.Hold(rig.OLD, "dir/f")
				m.Queue("cat", "dir/f")
				m.Write("new", "") // the kernel must now ask for the root's attributes again
				stick(t)
				m.Start("stat", "dir/absent")

				assert.Contains(t, m.Run("dsfs", "why", "dir/f").OK(), "(cat dir/f) has waited")
				assert.Contains(t, m.Run("dsfs", "why", "dir/other").OK(), "storage does not answer")
				m.Sh("cat .ctl/{status,metrics,locks,contention,rules}; dsfs locks .; dsfs set --wait-timeout 1h; dsfs rule list").OK()
				assert.Contains(t, m.As(rig.Alice).Run("dsfs", "why").OK(), "a resource that you may not see")
			})
		}
	}
}

func TestUnreadLogBlocksNoRequest(t *testing.T) {
	t.Parallel()
	pipe := filepath.Join(rig.TempDir(t), "log")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	unread, err := os.OpenFile(pipe, os.O_RDWR, 0)
	require.NoError(t, err)
	defer unread.Close()
	rig.New(t, "--log", pipe).Sh(`for _ in {1..2000}; do echo set nonblock=wait >.ctl/command; done; echo >f; dsfs why`).OK()
}

func TestStoredLogIsBounded(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	sh.Sh(`mkdir b m; dsfs mount b m`).OK()
	t.Cleanup(func() { sh.Run("dsfs", "unmount", "m").OK() })
	// Each round logs 0.4 MB, and opening the log waits until that is written.
	m := &ctl.Mount{Root: filepath.Join(sh.Dir(), "m")}
	for range 50 {
		for range 100 {
			require.NoError(t, m.Command("set"+strings.Repeat(" nonblock=wait", 280)))
		}
		sh.Sh(": <m/.ctl/log").OK()
	}
	sh.Sh("dsfs set --mount m --self-wait fail; cat m/.ctl/log | tail -n 1 | grep self-wait=fail").OK()
	for _, name := range []string{"log", "oldlog"} {
		info, err := os.Stat(filepath.Join(sh.Dir(), "b/.dsfs", name))
		require.NoError(t, err)
		assert.LessOrEqual(t, info.Size(), int64(8<<20))
	}
}
