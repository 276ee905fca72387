package locks_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestQueuedBackupDoesNotStopTheTree(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("inbox/feed", "")
	upload := m.Hold(rig.OLD, "inbox/feed")
	backup := m.Queue("dsfs", "run", "--shr", ".", "--", "ls")
	m.Sh(`for i in {1..50}; do echo $i >ledger; done`).OK()
	assert.True(t, backup.Running())
	upload.Release()
	assert.Equal(t, "inbox\nledger\n", backup.Wait().OK())
}

// Each reads f and writes a new file beside it, as sed -i does, and then both replace f.
func TestOneOfTwoRewritesFails(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "old")
		var rewrites []*rig.Process
		for _, edit := range []string{"1", "2"} {
			p := m.Start(python(`edit = sys.argv[1]
with open("f") as old, open("new" + edit, "x") as new:
    new.write(old.read() + edit); print("read"); input()
os.rename("new" + edit, "f")`, edit)...)
			p.AwaitOutput("read")
			rewrites = append(rewrites, p)
		}
		rewrites[0].Proceed()
		m.AwaitWaiting(rewrites[0])
		rewrites[1].Proceed()
		rewrites[1].Wait().Exits(1, "Resource deadlock avoided")
		rewrites[0].Wait().OK()
		assert.Equal(t, "old1", m.Read("f"))
		m.AwaitLog("deadlock broken")
	})
}

func TestRemovingAnExemptRuleLocksTheFilesThatAreOpen(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const write = `{ printf a; echo half >&2; read -r; printf b; } >$1`
	writers := map[string]*rig.Process{"before": m.StartSh(write, "before.log")}
	writers["before"].AwaitOutput("half")
	m.Run("dsfs", "rule", "add", "exempt", "*.log").OK()
	writers["under"] = m.StartSh(write, "under.log")
	writers["under"].AwaitOutput("half")
	m.AwaitIdle()
	m.Run("dsfs", "rule", "remove", "exempt", "*.log").OK()
	for name, writer := range writers {
		reader := m.Queue("cat", name+".log")
		writer.Proceed()
		assert.Equal(t, "ab", reader.Wait().OK(), name)
	}
}

func TestNamedEnqueueOnADatasetExcludesUnderAnyRule(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--exempt", "f"}, {"--on-contention", "observe"}} {
		m := rig.New(t, flags...)
		holder := m.Hold(rig.OLD, ".ctl/enq/system/SYSDSN/f")
		waiter := m.QueueSh(`: >.ctl/enq/system/SYSDSN/f`)
		holder.Release()
		waiter.Wait().OK()
	}
}
