package install_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// listen stands in for systemd's notification socket, and returns a function
// that gives the next datagram, or "" if there is none yet.
func listen(t *testing.T, name string) func() string {
	t.Helper()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	require.NoError(t, unix.Bind(fd, &unix.SockaddrUnix{Name: name}))
	return func() string {
		buf := make([]byte, 4096)
		n, _ := unix.Read(fd, buf)
		return string(buf[:max(n, 0)])
	}
}

// testUnit runs the unit's command line as systemd would: start, crash,
// restart, reload and stop.
func testUnit(h host) {
	unit, err := os.ReadFile("/usr/lib/systemd/system/dsfs@.service")
	require.NoError(h.t, err)
	setting := func(key string) string {
		value := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindSubmatch(unit)
		require.NotNil(h.t, value, key)
		return strings.ReplaceAll(string(value[1]), "%f", h.path("data"))
	}
	require.Equal(h.t, "notify", setting("Type"))
	start := func(socket string) *rig.Process {
		next := listen(h.t, socket)
		daemon := h.Env("NOTIFY_SOCKET=" + socket).StartSh("export " + setting("Environment") + "; exec " + setting("ExecStart"))
		rig.Eventually(h.t, "readiness", func() bool { return strings.Contains(next(), "READY=1") || !daemon.Running() })
		assert.Equal(h.t, "content\n", h.As(rig.Alice).Sh("test -e data/.ctl/status; cat data/f").OK(), daemon.Stderr())
		return daemon
	}
	crashed := start(h.path("notify"))
	require.NoError(h.t, unix.Kill(-crashed.PID, unix.SIGKILL)) // its process group stands for the unit's cgroup
	crashed.Wait()
	rig.Eventually(h.t, "a dead mount", func() bool { return h.Run("cat", "data/f").Status != 0 })
	daemon := start("@" + h.path("abstract"))
	writer := h.startWriter("data/f")
	h.Sh(`kill -9 $(sed -n 's/^pid: //p' data/.ctl/status); ` + setting("ExecReload")).OK()
	h.finishWriter(writer, "data/f")
	assert.Contains(h.t, h.Run("cat", "data/.ctl/status").OK(), "takeovers: 2\nupgrades: 1\n")
	require.True(h.t, daemon.Running(), "systemd's main process stays")
	daemon.Signal(unix.SIGTERM)
	daemon.Wait().OK()
	assert.NoDirExists(h.t, h.path("data/.ctl"))

	next := listen(h.t, h.path("silent"))
	h.Env("NOTIFY_SOCKET="+h.path("silent")).Run("dsfs", "mount", "--foreground", "absent", "mnt").Exits(1)
	assert.Empty(h.t, next(), "a mount that fails is never ready")
}
