package locks_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestWaitTimeout(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "data")
		m.AwaitIdle()
		m.Hold(rig.OLD, "f")
		for _, script := range []string{`cat f`, `: >f`, `rm f`} {
			start := time.Now()
			m.Sh(script).Exits(1, eagain)
			assert.GreaterOrEqual(t, time.Since(start), 200*time.Millisecond, script)
		}
		m.AwaitWaiters("f", 0)
		assert.Equal(t, "data", m.Stored("f"))
	}, "--wait-timeout", "0.2")
}

func TestNonblockFail(t *testing.T) {
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Hold(rig.OLD, "f")
		require.ErrorIs(t, touch(m.Path("f"), unix.O_RDONLY|unix.O_NONBLOCK), unix.EAGAIN)
		require.ErrorIs(t, touch(m.Path("f"), unix.O_WRONLY|unix.O_NONBLOCK), unix.EAGAIN)
		reader := m.Queue("cat", "f")
		holder.Release()
		reader.Wait().OK()
		require.NoError(t, touch(m.Path("f"), unix.O_WRONLY|unix.O_NONBLOCK))
	}, "--nonblock", "fail")
}

func TestExempt(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("mkdir", "-p", "db/deep").OK()
		for _, name := range []string{"app.log", "db/deep/main"} {
			m.Hold(rig.OLD, name)
			assert.Equal(t, "line\n", m.Sh(`echo line >>"$1"; cat "$1"; rm "$1"`, name).OK())
			assert.Empty(t, m.Locks())
		}
		m.Hold(rig.OLD, "app.log.1")
		m.Queue("cat", "app.log.1")
	}, "--exempt", "*.log", "--exempt", "db/**")
}

func TestExemptDatabaseServesTwoConnections(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		first := m.Start("sqlite3", "-cmd", "pragma journal_mode=wal", "-cmd", "create table t(n)", "-cmd", ".shell echo ready", "app.db")
		first.AwaitOutput("ready")
		m.Run("sqlite3", "app.db", "insert into t values (42)").OK()
		_, err := first.Stdin.Write([]byte("select n from t;\n"))
		require.NoError(t, err)
		first.Release()
		assert.Contains(t, first.Stdout(), "42\n")
	}, "--exempt", "*.db*")
}

func TestVersionAndHelp(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	assert.Regexp(t, `^dsfs \S+\n$`, sh.Run("dsfs", "--version").OK())
	overview := sh.Run("dsfs", "--help").OK()
	for _, command := range []string{"mount", "unmount", "locks", "why", "cancel", "run", "enq"} {
		assert.Contains(t, overview, command)
		help := sh.Run("dsfs", command, "--help").OK()
		assert.Regexp(t, `(?s)Examples.*dsfs `+command, help)
		assert.Equal(t, help, sh.Run("dsfs", "help", command).OK())
	}
}

func TestWrongUsage(t *testing.T) {
	t.Parallel()
	sh := rig.NewShell(t)
	sh.Run("mkdir", "a", "b").OK()
	for line, cause := range map[string]string{
		"":                                "command",
		"frobnicate":                      "frobnicate",
		"mount":                           "--help",
		"mount a b c":                     "--help",
		"mount --frobnicate a b":          "frobnicate",
		"mount --passthrough maybe a b":   "passthrough",
		"mount --on-contention retry a b": "on-contention",
		"mount --nonblock retry a b":      "nonblock",
		"mount --wait-timeout soon a b":   "wait-timeout",
		"mount --wait-timeout -1s a b":    "wait-timeout",
		"mount --exempt [ a b":            "exempt",
		"unmount":                         "--help",
	} {
		sh.Run(strings.Fields("dsfs "+line)...).Exits(2, cause)
	}
	assert.Equal(t, ".\n./a\n./b\n", sh.Sh(`find . | sort`).OK(), "nothing was touched")
}
