package operator_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/report"
)

func whyPID(m *rig.Mount, pid int) string { return m.Run("dsfs", "why", strconv.Itoa(pid)).OK() }

func TestWhyFollowsTheChainAndItsRemedyWorks(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	root := m.Hold(rig.OLD, "rates")
	middle := m.QueueSh("exec 8>>ledger 9<rates")
	last := m.Queue("cat", "ledger")

	text := m.Run("dsfs", "why", "ledger").OK()
	assert.Regexp(t, fmt.Sprintf(`(?s)^Pid %d \(cat ledger\) has waited \S+ for ledger \(SHR.*`+
		`It waits for pid %d .*has held ledger.*has waited \S+ for rates.*has held rates.*`+
		`The root blocker is pid %d .*kill %[3]d\n`, last.PID, middle.PID, root.PID), text)

	var e report.Explanation
	require.NoError(t, json.Unmarshal([]byte(m.Run("dsfs", "why", "--json", "ledger").OK()), &e))
	require.Len(t, e.Waits, 1)
	assert.Len(t, e.Waits[0].Chain, 3)
	assert.Equal(t, root.PID, e.Waits[0].RootBlocker.PID)
	assert.Contains(t, m.Run("dsfs", "why").OK(), "Waiting for the same reason:")

	m.Sh(`eval "$(dsfs why ledger | grep -o 'kill [0-9]*')"`).OK()
	last.Wait().OK()
}

func TestWhyTakesAThreadOrAnAncestor(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	job := m.HoldJob("--name", "NIGHTLY", "--old", "f")
	script := m.StartSh(`(python3 -c 'import threading; threading.Thread(target=open, args=("f", "w")).start()'; :); :`)
	row := m.AwaitWaiters("f", 1)[0]
	for _, pid := range []int{row.TID, row.PID, script.PID} {
		assert.Regexp(t, fmt.Sprintf(`(?s)^Thread %d of pid %d .*root blocker is .* in job NIGHTLY`, row.TID, row.PID), whyPID(m, pid))
	}
	assert.Regexp(t, `waits for no enqueue.*\n.* in job NIGHTLY has held f`, whyPID(m, job.PID))
}

func TestWhySaysWhenNothingWaits(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	assert.Equal(t, "Nothing waits on "+m.Root+".\n", m.Run("dsfs", "why").OK())
	assert.Equal(t, "Nothing waits for ./12. There is no such file.\n", m.Run("dsfs", "why", "./12").OK())
	assert.JSONEq(t, fmt.Sprintf(`{"mount": %q, "waits": [], "holds": []}`, m.Root), m.Run("dsfs", "why", "--json", "f").OK())
	holder := m.Hold(rig.OLD, "f")
	assert.Regexp(t, fmt.Sprintf(`^Nothing waits for f.\n  pid %d .* has held f for`, holder.PID), m.Run("dsfs", "why", "f").OK())
}

func TestWhyNamesTheWaiterAhead(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	reader := m.Hold(rig.SHR, "f")
	writer := m.QueueSh(": >>f")
	late := m.Queue("cat", "f")
	assert.Regexp(t, fmt.Sprintf(`(?s)It is queued behind pid %d .*root blocker is pid %d `, writer.PID, reader.PID), whyPID(m, late.PID))
}

func TestWhyNoticesAStoppedHolder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.Hold(rig.OLD, "f")
	m.Queue("cat", "f")
	stop(t, holder)
	assert.Contains(t, m.Run("dsfs", "why", "f").OK(), fmt.Sprint("kill -CONT ", holder.PID))
}

func TestWhyReportsASuspectedDeadlock(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--self-wait", "wait")
	parent := m.Start("python3", "-c", `import subprocess; f = open("f", "w"); subprocess.run(["cat", "f"])`)
	token := m.AwaitWaiters("f", 1)[0].Token
	assert.Regexp(t, `(?s)Suspected deadlock: .*What to do:.*dsfs cancel `+token+`.*dsfs run`, whyPID(m, parent.PID))
	m.Run("dsfs", "cancel", token).OK()
	parent.Wait().OK()
}

func TestWhyInAContainerDoesNotMistakePIDs(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.Hold(rig.OLD, "f")
	m.Queue("cat", "f")
	inside := []string{"unshare", "--pid", "--fork", "--mount-proc", "dsfs", "why"}
	assert.Contains(t, m.Run(append(inside, "f")...).OK(), fmt.Sprint("in the daemon's pid namespace: kill ", holder.PID))
	m.Run(append(inside, "1")...).Exits(1, "pid namespace", "name the file")
}

func TestWhyKeepsAnotherUsersSecrets(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh("mkdir -m 700 private; touch private/secret; touch shared").OK()
	m.Hold(rig.OLD, "private/secret")
	m.QueueSh("exec 8>>shared 9<private/secret")
	alice := m.As(rig.Alice)
	m.AwaitWaiting(alice.Start("cat", "shared"))
	assert.Contains(t, alice.Run("dsfs", "why", "shared").OK(), "a resource that you may not see")
	assert.NotContains(t, alice.Sh("dsfs why; dsfs why --json; dsfs locks; dsfs locks --json").OK(), "secret")
}
