package operator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestExemptRuleFreesWaitersAndOutlastsTheDaemon(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Hold(rig.OLD, "my file")
		reader, mover := m.Queue("cat", "my file"), m.Queue("mv", "my file", "my file%20")
		m.Hold(rig.OLD, "other")
		stranger := m.Queue("cat", "other")
		assert.Empty(t, m.Run("dsfs", "rule", "add", "exempt", "my file", "*%20").OK())
		mover.Wait().OK()
		reader.Wait() // it may have lost the race with mv
		m.AwaitWaiting(stranger)
		stranger.Kill()
		holder.Release()

		m.KillDaemon()
		m.Remount()
		assert.Equal(t, "KIND    SOURCE  GLOB\nexempt  stored  '*%20'\nexempt  stored  'my file'\n", m.Run("dsfs", "rule", "list").OK())
		holder = m.Hold(rig.OLD, "my file")
		m.Run("cat", "my file").OK()
		holder.Release()
		m.Run("dsfs", "rule", "remove", "exempt", "my file").OK()
		m.Hold(rig.OLD, "my file")
		m.Queue("cat", "my file")
	})
}

func TestRulesFromFlagsAreListedButNotStored(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--exempt", "*.tmp")
	m.Sh("dsfs rule add whole out; dsfs rule add whole ./out/; echo 'rule add upload in%20box' >.ctl/command").OK()
	assert.JSONEq(t, `[{"kind": "whole", "glob": "out", "source": "stored"}, {"kind": "upload", "glob": "in box", "source": "stored"},
		{"kind": "exempt", "glob": "*.tmp", "source": "flag"}]`, m.Run("dsfs", "rule", "list", "--json").OK())
	assert.Equal(t, m.Run("dsfs", "rule", "list").OK(), m.Read(".ctl/rules"))
	assert.NotContains(t, m.Stored(".dsfs/rules"), "tmp")
	m.Run("dsfs", "rule", "remove", "exempt", "*.tmp").OK()
	m.Hold(rig.OLD, "a.tmp")
	m.Queue("cat", "a.tmp")
}

func TestRefusedChangeChangesNothing(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh("mkdir -m 700 private; dsfs rule add exempt kept private/secret").OK()
	state := func() string { return m.Sh("dsfs rule list; dsfs set").OK() + m.Stored(".dsfs/rules") }
	before := state()
	m.Sh("dsfs rule add exempt good '['").Exits(2, `"[" is not a valid glob`)
	m.Sh("dsfs rule add lax good").Exits(2, "exempt, process, whole, upload or versions")
	m.Sh("dsfs rule add exempt $PWD/f").Exits(2, "relative to the mount's root")
	m.Sh("dsfs rule add exempt").Exits(2, "at least one glob")
	m.Sh("dsfs rule remove exempt kept absent").Exits(1, "no exempt rule for absent")
	m.Sh("dsfs rule add exempt $(seq 1000)").Exits(1, "at most 1000 rules")
	m.Sh("dsfs set --nonblock fail --self-wait never").Exits(2, "admit, fail, wait")
	m.Sh("echo 'set nonblock=fail colour=red' >.ctl/command").Exits(1, "Invalid argument")
	alice := m.As(rig.Alice)
	alice.Sh("dsfs rule add exempt '*'").Exits(1, "only root and the user who mounted")
	alice.Sh("dsfs set --on-contention observe").Exits(1, "only root and the user who mounted")
	assert.Equal(t, before, state())
	assert.Regexp(t, `kept\nexempt +stored +\(hidden\)\n$`, alice.Run("dsfs", "rule", "list").OK())

	m.Sh("dsfs rule add whole $(seq -f a-name-that-fills-several-writes-%g 900)").OK()
	assert.Equal(t, 900, strings.Count(m.Read(".ctl/rules"), "whole"))
}

func TestOwnerOfAnUnprivilegedMountChangesIt(t *testing.T) {
	t.Parallel()
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	assert.Regexp(t, `(?s)process.*self_wait: fail`, m.Sh("dsfs rule add process f; dsfs set --self-wait fail; dsfs rule list; dsfs set").OK())
}

func TestDamagedRulesStopTheMount(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run("dsfs", "rule", "add", "exempt", "*.log").OK()
	file := filepath.Join(m.Backing, ".dsfs/rules")
	require.NoError(t, os.Truncate(file, int64(len(m.Stored(".dsfs/rules"))-len(".log\"\n"))))
	m.Run("dsfs", "rule", "add", "whole", "f").Exits(1, ".dsfs/rules is damaged")
	m.AwaitLog("line 2")
	m.Unmount()
	rig.NewShell(t).Run("dsfs", "mount", m.Backing, m.Root).Exits(1, file+" is damaged", "line 2", "remove it")
	require.NoError(t, os.Remove(file))
	m.Remount()
}

func TestSetTakesEffectUntilTheUnmount(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Hold(rig.OLD, "f")
		m.Run("dsfs", "set", "--wait-timeout", ".1").OK()
		m.Run("cat", "f").Exits(1, "temporarily unavailable")
		assert.JSONEq(t, `{"on_contention": "wait", "wait_timeout": "0s", "nonblock": "fail", "self_wait": "wait", "keep_time": "7d", "keep_size": "10%"}`,
			m.Run("dsfs", "set", "--wait-timeout", "0", "--nonblock", "fail", "--json").OK())
		m.Run("dd", "if=f", "iflag=nonblock").Exits(1, "temporarily unavailable")
		reader := m.Queue("cat", "f")
		m.Run("dsfs", "set", "--on-contention", "observe").OK()
		reader.Wait().OK()
		m.Run("dsfs", "set", "--on-contention", "fail").OK()
		m.Run("cat", "f").Exits(1, "temporarily unavailable")
		assert.Equal(t, "fail", m.Status()["on_contention"])
		holder.Release()
		m.Unmount()
		m.Remount()
		assert.Equal(t, "on_contention: wait\nwait_timeout: 0s\nnonblock: wait\nself_wait: wait\nkeep_time: 7d\nkeep_size: 10%\n", m.Run("dsfs", "set").OK())
	}, "--self-wait", "wait")
}

func TestPeekFollowsARotation(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("app.log", "old\n")
		follow := func(how string) *rig.Process {
			p := m.Start("tail", how, "--sleep-interval=.05", "--max-unchanged-stats=1", ".ctl/peek/app.log")
			p.AwaitOutput("old\n")
			return p
		}
		byName, byDescriptor := follow("-F"), follow("-f")
		m.Sh("mv app.log app.log.1; echo a longer line >app.log").OK()
		byName.AwaitOutput("longer")
		m.Sh("echo late >>app.log.1; echo next >>app.log").OK()
		for p, want := range map[*rig.Process]string{byName: "a longer line\nnext\n", byDescriptor: "late\n"} {
			p.AwaitOutput(want)
			assert.Equal(t, fmt.Sprint("old\n", want), p.Stdout())
		}
	})
}
