package operator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

var (
	ruleCommand = regexp.MustCompile(`dsfs rule add .*`)
	peekCommand = regexp.MustCompile(`(tail -F|less) \S+/\.ctl/peek/.*`)
)

// advice returns what dsfs why says, which must not be to wait for the holder.
func advice(t *testing.T, m *rig.Mount) string {
	t.Helper()
	text := m.Run("dsfs", "why").OK()
	assert.NotContains(t, text, "Let pid")
	return text
}

// applyRule runs the one rule command in some advice, from outside the mount.
func applyRule(t *testing.T, text string) {
	t.Helper()
	command := ruleCommand.FindString(text)
	require.NotEmpty(t, command, text)
	rig.NewShell(t).Sh(command).OK()
}

func TestLogrotateWorksAfterTheAdvice(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh("mkdir 'my app'").OK()
		service := m.StartSh(`exec 9>>'my app/app.log'; echo first >&9; echo ready; read -r; echo second >&9; echo done; read -r`)
		service.AwaitOutput("ready")
		outside := rig.NewShell(t)
		outside.Sh(`printf '"%s" {\nrotate 3\ncreate\ncompress\ndelaycompress\n}\n' "$1" >conf`, m.Path("my app/app.log")).OK()
		rotate := []string{"logrotate", "--force", "--state", "state", "conf"}
		first := outside.Start(rotate...)
		m.AwaitWaiting(first)

		text := advice(t, m)
		assert.Contains(t, text, "looks like a live log")
		m.StartSh(regexp.MustCompile(`tail -F .*`).FindString(text)).AwaitOutput("first")
		applyRule(t, text)
		first.Wait().OK()
		service.Proceed()
		service.AwaitOutput("done")
		outside.Run(rotate...).OK()
		assert.Equal(t, "first\nsecond\n", m.Run("zcat", "my app/app.log.2.gz").OK())
	})
}

// A cluster is a PostgreSQL in a mount's pgdata.
type cluster struct {
	rig.Shell
	bin, data, sockets string
}

func newCluster(t *testing.T, m *rig.Mount) cluster {
	t.Helper()
	bins, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	require.NotEmpty(t, bins, "PostgreSQL is not installed")
	c := cluster{m.As(rig.Nobody), bins[0], m.Path("pgdata"), rig.Tmpfs(t, "1m")}
	require.NoError(t, os.Chmod(c.sockets, 0o777))
	stored := filepath.Join(m.Backing, "pgdata")
	m.Run("install", "-d", "-m", "700", "-o", strconv.Itoa(rig.Nobody), stored).OK()
	c.Within(4*rig.Patience).Run(c.bin+"/initdb", "--no-sync", "--auth=trust", stored).OK()
	return c
}

// start returns a server that listens only on a socket of the test's own.
func (c cluster) start() *rig.Process {
	return c.Start(c.bin+"/postgres", "-D", c.data, "-k", c.sockets, "-h", "", "-c", "shared_memory_type=mmap", "-c", "dynamic_shared_memory_type=mmap")
}

// work starts a session that writes and makes a checkpoint, and then prints 1000.
func (c cluster) work() *rig.Process {
	return c.StartSh(`until "$1/pg_isready" -qh "$2" -d postgres; do sleep .1; done
		"$1/psql" -h "$2" -Atq -v ON_ERROR_STOP=1 -c 'drop table if exists t' -c 'create table t as select generate_series(1, 1000)' \
			-c checkpoint -c 'select count(*) from t' postgres`, c.bin, c.sockets)
}

func TestPostgreSQLWorksAfterTheAdvice(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("deadlock")
		c := newCluster(t, m)
		server, session := c.start(), c.work()
		m.Await("a lasting wait", func(rows []ctl.Lock) bool {
			return slices.ContainsFunc(rows, func(row ctl.Lock) bool { return row.State == ctl.StateWait && time.Since(row.Since) > time.Second })
		})
		text := advice(t, m)
		assert.Contains(t, text, "dsfs rule add exempt 'pgdata/**'")
		applyRule(t, text)
		assert.Equal(t, "1000\n", session.Wait().OK())
		server.Signal(syscall.SIGINT)
		server.Wait().OK()
	}, "--allow-other")
}

func TestSQLiteWorksAfterTheAdvice(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Start("python3", "-uc", `import sqlite3
db = sqlite3.connect("shop.db"); db.executescript("pragma journal_mode=wal; create table t(n); insert into t values (7)"); print("ready"); input()`).AwaitOutput("ready")
		query := m.Queue("sqlite3", "shop.db", "insert into t values (1); select sum(n) from t")
		applyRule(t, advice(t, m))
		assert.Equal(t, "8\n", query.Wait().OK())
	})
}

func TestJobBehindALiveLogGetsTheSameAdviceLater(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run("mkdir", "app").OK()
	m.Hold(rig.OLD, "app/server.log")
	backup := m.Queue("dsfs", "run", "--shr", "app", "--", "true")
	awaitLongWaits(m, 1)
	command := ruleCommand.FindString(advice(t, m))
	m.Run("dsfs", "cancel", m.AwaitWaiting(backup).Token).OK()
	backup.Wait()
	text := m.Run("dsfs", "advise").OK()
	assert.Contains(t, text, command)
	backup = m.Queue("dsfs", "run", "--shr", "app", "--", "true")
	applyRule(t, text)
	backup.Wait().OK()
}

func TestViewerIsSentToPeek(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("ledger", "one\n")
		viewer := m.Start("tail", "-f", "ledger")
		viewer.AwaitOutput("one")
		writer := m.QueueSh("echo two >>ledger")
		text := advice(t, m)
		assert.NotContains(t, text, "dsfs rule", "a ledger needs its locks")
		assert.Contains(t, text, fmt.Sprint("kill ", viewer.PID))
		viewer.Kill()
		writer.Wait().OK()

		viewer = m.StartSh(peekCommand.FindString(text))
		viewer.AwaitOutput("two")
		m.Sh("echo three >>ledger").OK()
		viewer.AwaitOutput("three")
	})
}

func TestPagerOnALogGetsBothRemedies(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("app.log", strings.Repeat("line\n", 100_000))
	m.AwaitIdle() // so that the next hold is the pager's
	m.StartSh("less app.log | sleep infinity")
	m.AwaitHolders("app.log", 1)
	writer := m.QueueSh("echo last >>app.log")
	text := advice(t, m)
	applyRule(t, text)
	writer.Wait().OK()
	assert.Equal(t, "last\n", m.Sh(peekCommand.FindString(text)+" | tail -n 1").OK())
}

// The test itself is the Go program. Its goroutines share threads, so dsfs cannot
// tell whether the second open is by the holder.
func TestGoProgramWorksAfterTheLoggedAdvice(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	f, err := os.Create(m.Path("report"))
	require.NoError(t, err)
	defer f.Close()
	read := make(chan error, 1)
	go func() {
		_, err := os.ReadFile(m.Path("report"))
		read <- err
	}()
	m.AwaitWaiters("report", 1)
	text := advice(t, m)
	assert.Contains(t, text, "may be waiting for itself")
	assert.Contains(t, m.AwaitLog("long wait"), ruleCommand.FindString(text))
	applyRule(t, text)
	m.AwaitWaiters("report", 0)
	require.NoError(t, <-read)
}
