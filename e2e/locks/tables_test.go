package locks_test

import (
	"encoding/json"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestStatus(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--system", "SYSA", "--passthrough", "off")
	status := m.Status()
	assert.Equal(t, m.Run("dsfs", "--version").OK(), "dsfs "+status["version"]+"\n")
	assert.Equal(t, strconv.Itoa(m.Daemon().PID), status["pid"])
	assert.Equal(t, "SYSA", status["system"])
	assert.Equal(t, m.Backing, status["backing"])
	assert.Regexp(t, `^off \(.+\)$`, status["passthrough"])
	assert.NotEmpty(t, status["uptime"])
}

func TestLockTable(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		assert.JSONEq(t, "[]", m.Read(".ctl/locks.json"))
		m.Write("d/f", "")
		start := time.Now().Truncate(time.Second)
		holder, waiter := m.Hold(rig.OLD, "d/f"), m.Queue("cat", "d/f")

		rows := m.Locks()
		require.Len(t, rows, 2)
		assert.WithinRange(t, rows[1].Since, start, time.Now())
		assert.Equal(t, ctl.Lock{
			Token: rows[1].Token, Scope: "system", QName: "SYSDSN", RName: "d/f", Mode: "SHR", State: "WAIT", System: "SYSA",
			PID: waiter.PID, TID: waiter.PID, Command: "cat d/f", Since: rows[1].Since, BlockedBy: []string{rows[0].Token},
		}, rows[1])
		assert.Equal(t, holder.PID, rows[0].PID)
		assert.NotEqual(t, rows[0].Token, rows[1].Token)

		for _, table := range []string{m.Read(".ctl/locks.json"), m.Run("dsfs", "locks", "--json").OK()} {
			var objects []map[string]json.RawMessage
			require.NoError(t, json.Unmarshal([]byte(table), &objects))
			require.Len(t, objects, 2)
			for _, key := range strings.Fields("token scope qname rname mode state system job pid tid uid command since blocked_by") {
				assert.Contains(t, objects[0], key)
			}
			assert.JSONEq(t, "[]", string(objects[0]["blocked_by"]))
		}
		for _, table := range []string{m.Read(".ctl/locks"), m.Run("dsfs", "locks").OK()} {
			assert.Regexp(t, `(?s)OWN +OLD.*WAIT +SHR`, table)
			for _, text := range []string{"d/f", rows[0].Token, strconv.Itoa(holder.PID), strconv.Itoa(waiter.PID)} {
				assert.Contains(t, table, text)
			}
		}
	}, "--system", "SYSA")
}

func TestLocksFiltersByPath(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run("mkdir", "d").OK()
	for _, name := range []string{"d/one", "d/two", "dx"} {
		m.Hold(rig.OLD, name)
	}
	for paths, want := range map[string][]string{
		"one": {"d/one"}, ".": {"d/one", "d/two"}, "two ../dx": {"d/two", "dx"}, "absent": nil,
	} {
		var rows []ctl.Lock
		out := m.In(m.Path("d")).Run(strings.Fields("dsfs locks --json " + paths)...).OK()
		require.NoError(t, json.Unmarshal([]byte(out), &rows))
		var got []string
		for _, row := range rows {
			got = append(got, row.RName)
		}
		assert.ElementsMatch(t, want, got, paths)
	}
	m.Run("dsfs", "locks", "dx", m.Backing).Exits(1, m.Backing)
}

func TestContentionShowsOnlyContendedResources(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Hold(rig.OLD, "quiet")
		assert.JSONEq(t, "[]", m.Read(".ctl/contention.json"))
		holder, waiter := m.Hold(rig.OLD, "busy"), m.Queue("cat", "busy")

		table := m.Contention()
		require.Len(t, table, 1)
		require.Len(t, table[0].Holders, 1)
		require.Len(t, table[0].Waiters, 1)
		assert.Equal(t, "busy", table[0].RName)
		assert.Equal(t, holder.PID, table[0].Holders[0].PID)
		assert.Equal(t, waiter.PID, table[0].Waiters[0].PID)
		assert.Equal(t, table[0].Holders[0].Token, table[0].Waiters[0].RootBlocker)
		assert.Empty(t, table[0].Cycles)
		rig.Eventually(t, "the wait to be timed", func() bool { return m.Contention()[0].Waiters[0].WaitedSeconds > 0 })

		text := m.Read(".ctl/contention")
		assert.NotContains(t, text, "quiet\n")
		for _, want := range []string{"busy", strconv.Itoa(holder.PID), strconv.Itoa(waiter.PID)} {
			assert.Contains(t, text, want)
		}
	})
}

func TestNamesCannotForgeARowOrDriveATerminal(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const name = "a\nFORGED\x1b[2J\r\xff\u009b"
	m.Hold(rig.OLD, name)
	m.Queue("cat", name)
	assert.Len(t, m.AwaitHolders(name, 1), 1, "JSON keeps the exact name")
	for _, text := range []string{
		m.Read(".ctl/locks"), m.Read(".ctl/contention"),
		m.Run("dsfs", "locks").OK(), m.Run("dsfs", "why", name).OK(),
		m.Run("dsfs", "run", "--nowait", "--old", name, "--", "true").Exits(75).Stderr,
	} {
		assert.Contains(t, text, "FORGED")
		for _, raw := range []string{"\nFORGED", "\x1b", "\r", "\xff", "\u009b"} {
			assert.NotContains(t, text, raw)
		}
	}
}

func TestEachOpenOfATableIsOneSnapshot(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.Hold(rig.OLD, "early")
	table, err := os.Open(m.Ctl.Control("locks.json"))
	require.NoError(t, err)
	defer table.Close()
	first := make([]byte, 1)
	_, err = table.Read(first)
	require.NoError(t, err)
	holder.Release()
	m.Hold(rig.OLD, "late")
	m.AwaitHolders("late", 1)

	rest, err := io.ReadAll(table)
	require.NoError(t, err)
	var rows []ctl.Lock
	require.NoError(t, json.Unmarshal(append(first, rest...), &rows))
	require.Len(t, rows, 1)
	assert.Equal(t, "early", rows[0].RName)
}

func TestControlDirectoryIsReachableButUnlisted(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	assert.Equal(t, "f\n", m.Run("ls", "-A").OK())
	assert.Equal(t, "./\n./f\n", m.Sh(`tar c . | tar t`).OK())
	assert.Subset(t, strings.Fields(m.Run("ls", ".ctl").OK()),
		strings.Fields("status locks locks.json contention contention.json events metrics command enq peek"))

	for _, script := range []string{
		`ls .dsfs`, `cat .dsfs/format`, `mkdir .dsfs`, `: >.dsfs`, `mv f .dsfs`, `ln f .dsfs`, `ls .ctl/peek/.dsfs`,
		`rmdir .ctl`, `mv .ctl x`, `mv -T f .ctl`, `mv f .ctl/`, `rm -f .ctl/locks`, `echo x >.ctl/locks`, `: >.ctl/new`,
	} {
		assert.NotZero(t, m.Sh(script).Status, script)
	}
	// The names are special only in the root.
	assert.Equal(t, ".ctl\n.dsfs\n", m.Sh(`mkdir -p d/.ctl d/.dsfs; ls -A d`).OK())
	m.Sh(`find . -mindepth 1 -delete`).OK()
	assert.FileExists(t, m.Backing+"/.dsfs/format")
}

func TestControlFilesNeverWaitForADataset(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.HoldJob("--old", ".")
	m.QueueSh(`: >f`)
	m.Sh(`cd .ctl; cat status locks locks.json contention contention.json metrics; : >enq/system/Q/r`).OK()
	require.NoError(t, touch(m.Ctl.Control("events"), unix.O_RDONLY))
}
