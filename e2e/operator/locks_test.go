// Package operator_test tests the commands that show, explain and end waits.
package operator_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
)

func TestMain(m *testing.M) { rig.Main(m) }

// stop returns once a process has stopped. Until one of its threads has taken the signal, the others run on.
func stop(tb testing.TB, p *rig.Process) {
	tb.Helper()
	p.Signal(unix.SIGSTOP)
	rig.Eventually(tb, "the process to stop", func() bool {
		st, err := proc.ReadStat(p.PID)
		return err == nil && st.State == 'T'
	})
}

// listed returns the rnames that dsfs locks lists for some paths.
func listed(t *testing.T, sh rig.Shell, paths ...string) []string {
	t.Helper()
	var rows []ctl.Lock
	require.NoError(t, json.Unmarshal([]byte(sh.Run(append([]string{"dsfs", "locks", "--json"}, paths...)...).OK()), &rows))
	var names []string
	for _, row := range rows {
		names = append(names, row.Name())
	}
	return names
}

func TestLocksShowsTheQueue(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--system", "SYSA")
	assert.Regexp(t, `^TOKEN .*\n$`, m.Run("dsfs", "locks").OK())
	assert.Equal(t, "[]\n", m.Run("dsfs", "locks", "--json").OK())

	writer := m.Hold(rig.OLD, "f")
	reader := m.Queue("cat", "f")
	token := m.AwaitHolders("f", 1)[0].Token
	table := fmt.Sprintf(`^TOKEN .*\n%s +OWN +OLD +\S+ +\w+ +SYSDSN +f +SYSA +- +0 +%d +- +bash .*\n\S+ +WAIT +SHR .* %d +%[1]s +cat f\n$`,
		token, writer.PID, reader.PID)
	assert.Regexp(t, table, m.Run("dsfs", "locks").OK())
	assert.Regexp(t, table, m.Read(".ctl/locks"))
	assert.Regexp(t, `^f: 1 holder, 1 waiter\n`, m.Read(".ctl/contention"))
}

func TestLocksChoosesByPath(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh("mkdir d jobs; touch d/a d/ab top; ln top link; ln -s d/a symlink").OK()
	m.Hold(rig.SHR, "d/a")
	m.Hold(rig.SHR, "d/ab")
	m.Hold(rig.SHR, "top")
	m.HoldJob("--old", "jobs")
	for path, want := range map[string][]string{
		"d/a": {"d/a"}, "d": {"d/a", "d/ab"}, "symlink": {"d/a"}, "link": {"top"}, m.Path("top"): {"top"},
		"jobs/not/yet": {"jobs"}, "absent": nil, ".ctl/text/symlink": {"d/a"}, ".": {"d/a", "d/ab", "top", "jobs"},
	} {
		assert.Equal(t, want, listed(t, m.Shell, path), path)
	}
	assert.Equal(t, []string{"d/ab", "top"}, listed(t, m.In(m.Path("d")), "../top", "ab"))
}

func TestNamesStayText(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const name = "a\n9 OWN\x1b[2J\xff"
	m.Hold(rig.OLD, name)
	m.Queue("cat", name)
	assert.Equal(t, []string{name, name}, listed(t, m.Shell, name))
	table, why := m.Run("dsfs", "locks").OK(), m.Run("dsfs", "why", name).OK()
	assert.Equal(t, 3, strings.Count(table, "\n"))
	for _, text := range []string{table, why} {
		assert.Contains(t, text, `"a\n9 OWN\x1b[2J\xff"`)
		assert.NotContains(t, text, "\x1b")
	}
}

func TestBadCommandLines(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run("dsfs", "locks", m.Backing).Exits(1, "is not in a dsfs mount")
	m.Run("dsfs", "locks", "f", m.Backing).Exits(1, "is outside the dsfs mount")
	m.Run("dsfs", "locks", "--interval", "1").Exits(2, "needs --watch")
	m.Run("dsfs", "locks", "--watch", "--interval", "0").Exits(2, "at least")
	m.Run("dsfs", "why", "a", "b").Exits(2, "one path or pid")
	m.Run("dsfs", "why", "").Exits(2, "one path or pid")
	m.Run("dsfs", "why", "99999999").Exits(1, "no process 99999999", "./99999999")
	m.Run("dsfs", "cancel").Exits(2, "name the token")
}
