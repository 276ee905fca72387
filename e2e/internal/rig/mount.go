package rig

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// Options say how to mount. The zero value mounts an empty directory as root.
type Options struct {
	// Flags are added to those of dsfs mount.
	Flags []string
	// Backing is an existing backing directory.
	Backing string
	// InPlace mounts over the backing directory.
	InPlace bool
	// UID is the user who mounts, and who runs the Mount's commands. Root is
	// refused by such a mount, so the test cannot open its files directly.
	UID uint32
	// Prefix is a command, such as prlimit, that starts the daemon.
	Prefix []string
	// Env is added to the daemon's environment.
	Env []string
	// Deadline is when the mount is aborted, which ends any call that hangs
	// on it. The default is six times Patience, or an hour in a benchmark.
	Deadline time.Duration
}

// A Mount is a mounted dsfs, and a Shell that works in its root.
type Mount struct {
	Shell
	// Root is the mount point.
	Root    string
	Backing string
	// Ctl is the client of the mount's control files.
	Ctl *ctl.Mount

	*server
}

// server is what a Mount shares with its subtests.
type server struct {
	opts    Options
	host    Shell // runs the daemon, outside the mount
	logPath string

	mu sync.Mutex
	// launcher is 'dsfs mount', and daemon the same with the pid of the daemon that was last seen.
	launcher, daemon *Process
	keeper           int
	expected         []string
}

// New mounts a dsfs for the length of a test.
func New(tb testing.TB, flags ...string) *Mount {
	tb.Helper()
	return Options{Flags: flags}.Mount(tb)
}

// Modes runs a test on a mount with passthrough, and on one without.
func Modes(t *testing.T, test func(*testing.T, *Mount), flags ...string) {
	t.Helper()
	Options{Flags: flags}.Modes(t, test)
}

// Modes runs a test on a mount with passthrough, and on one without.
func (o Options) Modes(t *testing.T, test func(*testing.T, *Mount)) {
	t.Helper()
	for _, mode := range []struct{ flag, state string }{{"auto", "on"}, {"off", "off"}} {
		if mode.state == "on" && os.Getenv("DSFS_E2E_NO_PASSTHROUGH") != "" { // the kernel or the backing filesystem has none
			continue
		}
		t.Run("passthrough="+mode.state, func(t *testing.T) {
			o := o
			o.Flags = slices.Concat(o.Flags, []string{"--passthrough", mode.flag})
			m := o.Mount(t)
			require.Regexp(t, "^"+mode.state+`\b`, m.Status()["passthrough"])
			test(t, m)
		})
	}
}

// Mount mounts a dsfs for the length of a test.
func (o Options) Mount(tb testing.TB) *Mount {
	tb.Helper()
	m := &Mount{server: &server{opts: o, host: NewShell(tb).Env(o.Env...)}}
	dir := m.host.dir
	m.Backing = cmp.Or(o.Backing, filepath.Join(dir, "backing"))
	m.Root = filepath.Join(dir, "mnt")
	if o.InPlace {
		m.Root = m.Backing
	}
	m.Ctl, m.logPath = &ctl.Mount{Root: m.Root}, filepath.Join(dir, "log")
	if o.UID != 0 {
		m.host = m.host.As(o.UID)
		require.NoError(tb, os.Chown(dir, int(o.UID), int(o.UID)))
	}
	m.host.Run("mkdir", "-p", m.Backing, m.Root).OK()

	// Cleanups run last first: kill the test's processes, check, kill the daemon.
	tb.Cleanup(func() { _ = unix.Unmount(m.Root, unix.MNT_FORCE|unix.MNT_DETACH) })
	m.host.tb, m.tb = lateCleanup(tb), tb
	m.Remount()
	deadline := 6 * Patience
	if _, ok := tb.(*testing.B); ok {
		deadline = time.Hour
	}
	watchdog := time.AfterFunc(cmp.Or(o.Deadline, deadline), m.abort)
	tb.Cleanup(func() {
		defer watchdog.Stop()
		m.finish()
	})
	m.Shell = m.host.For(tb).In(m.Root).Env("DSFS_MOUNT=" + m.Root)
	return m
}

// For returns the same mount for use in a subtest.
func (m *Mount) For(tb testing.TB) *Mount {
	tb.Helper()
	sub := *m
	sub.Shell = m.Shell.For(tb)
	return &sub
}

// late is a test whose cleanups all run at the point where it was made, so that
// a daemon started in mid-test outlasts the checks.
type late struct {
	testing.TB
	cleanups []func()
}

func lateCleanup(tb testing.TB) *late {
	tb.Helper()
	l := &late{TB: tb}
	tb.Cleanup(func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
	})
	return l
}

func (l *late) Cleanup(cleanup func()) { l.cleanups = append(l.cleanups, cleanup) }

// Daemon returns the process that serves the mount, or that last did. Waiting for it waits
// for the end of the mount. After a takeover it is the successor, once AwaitTakeover has seen that.
func (m *Mount) Daemon() *Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.daemon
}

// KillDaemon sends the daemon and its keeper SIGKILL, which leaves a stale mount.
func (m *Mount) KillDaemon() {
	m.tb.Helper()
	m.mu.Lock()
	launcher, daemon := m.launcher, m.daemon
	m.mu.Unlock()
	_ = unix.Kill(-launcher.PID, unix.SIGKILL) // they are one process group, which may have ended
	launcher.Wait()
	Eventually(m.tb, "the daemon's death", func() bool { return !hasThreads(daemon.PID) && !hasThreads(m.Keeper()) })
}

// hasThreads reports whether any of a process's threads has yet to close its files.
func hasThreads(pid int) bool {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	return len(threads) > 1 || Alive(pid)
}

// Remount starts a new daemon on the same paths, once the last has ended.
func (m *Mount) Remount() {
	tb := m.tb
	tb.Helper()
	argv := slices.Concat(m.opts.Prefix, []string{"dsfs", "mount", "-f", "--log", m.logPath}, m.opts.Flags, []string{m.Backing})
	if !m.opts.InPlace {
		argv = append(argv, m.Root)
	}
	daemon := m.host.StartCommand(m.host.Command(argv...))
	m.mu.Lock()
	m.launcher, m.daemon = daemon, daemon
	m.mu.Unlock()
	Eventually(tb, "the mount", func() bool {
		if !daemon.Running() {
			tb.Fatalf("mount: %v\nlog: %s", daemon.Wait(), m.Log())
		}
		status, err := asUser(m.opts.UID, m.Ctl.Status)
		m.follow(status)
		return err == nil
	})
	if b, ok := tb.(*testing.B); ok {
		CountDaemon(b, m.Daemon())
	}
}

// Unmount runs dsfs unmount, and requires that the daemon ends cleanly.
func (m *Mount) Unmount() {
	m.tb.Helper()
	// A parallel test's child can have inherited a descriptor, until it has run its program.
	const busy = 75
	result := m.host.Run("dsfs", "unmount", m.Root)
	for start := time.Now(); result.Status == busy && time.Since(start) < Patience; {
		result = m.host.Run("dsfs", "unmount", m.Root)
	}
	result.OK()
	m.Daemon().Wait().OK()
}

// abort fails the test, and ends every call that is blocked on the mount.
func (m *Mount) abort() {
	m.tb.Error("the mount reached its deadline; aborting it")
	daemon := m.Daemon()
	if keeper := m.Keeper(); keeper != 0 {
		_ = unix.Kill(keeper, unix.SIGKILL) // it may have gone
	}
	daemon.TrySignal(unix.SIGQUIT) // for its stacks
	daemon.exitsWithin(5 * time.Second)
	_ = unix.Unmount(m.Root, unix.MNT_FORCE|unix.MNT_DETACH)
}

// finish checks what must hold after every test, and stops the daemon.
func (m *Mount) finish() {
	tb, daemon := m.tb, m.Daemon()
	defer func() {
		if tb.Failed() {
			tb.Logf("daemon's log:\n%.8000s\ndaemon's stderr:\n%.30000s", m.Log(), daemon.Stderr())
		}
	}()
	if daemon.Running() {
		if !tb.Failed() {
			m.AwaitIdle()
		}
		m.launcher.Signal(unix.SIGTERM)
		if !daemon.exitsWithin(Patience) {
			m.abort()
		}
		daemon.Wait().OK()
	}
	assert.NotRegexp(tb, `(?m)DATA RACE|^panic: |^fatal error: `, daemon.Stderr())
	m.checkLog()
}
