package rig

import (
	"strconv"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// follow notes which processes a mount's status names.
func (m *Mount) follow(status map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	daemon := *m.launcher
	pid, _ := strconv.Atoi(status["pid"])
	keeper, _ := strconv.Atoi(status["keeper_pid"])
	if group, err := unix.Getpgid(pid); err == nil && pid != 0 && group == m.launcher.PID { // or else it is of another pid namespace
		daemon.PID, m.keeper = pid, keeper
	}
	m.daemon = &daemon
}

// Keeper returns the pid of the keeper that was last seen, or 0.
func (m *Mount) Keeper() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keeper
}

// Takeovers returns how many there have been.
func (m *Mount) Takeovers() int {
	m.tb.Helper()
	n, err := strconv.Atoi(m.Status()["takeovers"])
	require.NoError(m.tb, err)
	return n
}

// AwaitTakeover waits until there have been more than some, and the new daemon has a keeper.
func (m *Mount) AwaitTakeover(before int) {
	m.tb.Helper()
	Eventually(m.tb, "a takeover", func() bool {
		status := m.Status()
		n, _ := strconv.Atoi(status["takeovers"])
		m.follow(status)
		return n > before && status["keeper_pid"] != "0"
	})
}

// Crash kills the daemon alone, and returns once its successor serves.
func (m *Mount) Crash() {
	m.tb.Helper()
	before := m.Takeovers()
	m.Daemon().Signal(unix.SIGKILL)
	m.AwaitTakeover(before)
	if before%3 == 2 {
		m.outlastFlushes()
	}
}

// outlastFlushes takes as long as the disk now needs for a commit. The daemon refuses a
// request that is in hand at eight deaths in a row, and a slow disk must not bring that about.
func (m *Mount) outlastFlushes() {
	m.tb.Helper()
	const script = `for i in 1 2 3; do dd if=/dev/zero of="$1/flushed" count=1 conv=fsync status=none; done`
	NewShell(m.tb).Sh(script, TempDir(m.tb)).OK()
}

// Upgrade runs dsfs upgrade, which must succeed.
func (m *Mount) Upgrade() {
	m.tb.Helper()
	before := m.Takeovers()
	m.host.For(m.tb).Run("dsfs", "upgrade", m.Root).OK()
	m.AwaitTakeover(before)
}

// BothWays crashes the daemon and then upgrades it. So what a test has begun must outlast
// both, and must also be kept again by a daemon that has only inherited it.
func (m *Mount) BothWays() {
	m.tb.Helper()
	m.Crash()
	m.Upgrade()
}
