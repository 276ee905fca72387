package sysplex_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func pausedAtomicJob(h *host, first, rest string, flags ...string) *rig.Process {
	argv := append(append([]string{"dsfs", "run", "--atomic"}, flags...), "--", "bash", "-ec", first+"; echo paused; read -r; "+rest)
	job := h.Start(argv...)
	job.AwaitOutput("paused")
	return job
}

func TestAnotherHostRollsBackADeadHostsAtomicJob(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", shortLease), p.join("b", longLease)
	b.Sh(`mkdir in done; echo feed >in/feed; echo old >ledger`).OK()
	job := pausedAtomicJob(a, `cat in/feed >>ledger; mv in/feed done; echo new >report`, "")
	assert.Equal(t, "done/* in/feed ledger\n", b.Sh(`echo done/* in/* [lr]*`).OK())
	stat, reader := b.Queue("stat", "-c", "%s", "ledger"), b.Queue("cat", "in/feed")

	a.KillDaemon()
	assert.Equal(t, "4\n", stat.Wait().OK())
	assert.Equal(t, "feed\n", reader.Wait().OK())
	job.Wait().Exits(125)
	a.Remount()
	assert.Equal(t, "done/* in/feed ledger\n", a.Sh(`echo done/* in/* [lr]*`).OK())
	assert.Contains(t, b.Sh(`dsfs history --failed --json`).OK(), `"rolled_back":true`)
}

func TestADeadlockBetweenHostsRollsOneAtomicJobBack(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	b.AllowLog("deadlock broken")
	first := pausedAtomicJob(a, `echo a >>x`, `echo a >>y`)
	second := pausedAtomicJob(b, `echo b >>y`, `echo b >>x`)
	first.Proceed()
	a.AwaitWaiters("y", 1)
	second.Proceed()
	second.Wait().Exits(75, "deadlock")
	first.Wait().OK()
	assert.Equal(t, "a\na\n", b.Sh(`cat x y`).OK())
}
