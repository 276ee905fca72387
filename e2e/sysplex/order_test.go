package sysplex_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestOneTable(t *testing.T) {
	t.Parallel()
	a, b, c := newPlex(t, threeMembers).trio(longLease)
	for name, test := range map[string]func(t *testing.T, a, b, c *rig.Mount){
		"order": testOrder, "jobs": testJobs, "scopes": testScopes, "reports": testReports,
		"cycle": testCycle, "reordering": testReordering, "inside": testInside, "close": testCloseThenNoWait, "map": testMap,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, a.For(t), b.For(t), c.For(t))
			a.For(t).AwaitIdle()
		})
	}
	status := b.Status()
	assert.Equal(t, "a b c", status["members"])
	assert.Regexp(t, `^held \(20s, renewed .* ago\)$`, status["lease"])
	assert.Regexp(t, `^off`, status["passthrough"])
}

// Its large job needs a processor for seconds, so it runs alone.
func TestOldestEtcd(t *testing.T) {
	p := newPlex(t, etcdtest.Options{Program: "etcd"})
	a, b, c := p.trio(shortLease)
	testOrder(t, a.Mount, b.Mount, c.Mount)
	testLargeJob(t, c.Mount, b.Mount, a.Mount)
	p.Compact()

	a.Hold(rig.OLD, "f")
	heir := b.Queue("cat", "f")
	a.Cut()
	heir.Wait().OK()
	a.Mend()
	a.awaitRejoin()
	a.Write("f", "again")
}

func testOrder(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	a.Write("f", "")
	reader := a.Hold(rig.SHR, "f")
	b.Hold(rig.SHR, "f").Release()
	var waiters []*rig.Process
	for i, m := range []*rig.Mount{b, c, a, b} {
		waiters = append(waiters, m.QueueSh(`echo "$1" >>f`, fmt.Sprint(i)))
	}
	late := c.Queue("cat", "f")
	reader.Release()
	for _, waiter := range waiters {
		waiter.Wait().OK()
	}
	assert.Equal(t, "0\n1\n2\n3\n", late.Wait().OK())
}

// The cycle is closed on another host than that of the waiter which must move.
func testReordering(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	a.Write("x", "old")
	first, last := a.StartSh(`exec 8<x; echo held; read -r; : <y`), b.StartSh(`exec 8>y; echo held; read -r; read -r text <x || echo $text`)
	first.AwaitOutput("held")
	last.AwaitOutput("held")
	writer := c.QueueSh(`printf new >x`)
	last.Proceed()
	b.AwaitWaiting(last)
	first.Proceed()
	assert.Equal(t, "held\nold\n", last.Wait().OK())
	first.Wait().OK()
	writer.Wait().OK()
}

func testJobs(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	a.Write("dir/f", "old")
	a.Write("dir2", "")
	job := a.HoldJob("--name", "nightly", "--old", "dir", "--shr", "other")
	b.Run("cat", "dir2").OK()
	b.Run("dsfs", "run", "--nowait", "--old", "other", "--", "true").Exits(75, "nightly", "on a")
	b.Run("dsfs", "run", "--timeout", "0.1", "--shr", "dir/f", "--", "true").Exits(75, "nightly", "on a")
	reader := b.Queue("cat", "dir/f")
	remover := c.Queue("rm", "dir/f")
	job.Release()
	assert.Equal(t, "old", reader.Wait().OK())
	remover.Wait().OK()

	// Jobs that declare their datasets cannot deadlock, in whatever order.
	a.Write("n", "0")
	const bump = `for i in 1 2 3 4 5; do dsfs run --old "$1" --old "$2" -- sh -c 'n=$(cat n); echo $((n+1)) >n'; done`
	for _, p := range []*rig.Process{a.StartSh(bump, "n", "m"), b.StartSh(bump, "m", "n"), c.StartSh(bump, "n", "m")} {
		p.Wait().OK()
	}
	assert.Equal(t, "15\n", b.Read("n"))
}

func testScopes(t *testing.T, a, b, _ *rig.Mount) {
	t.Helper()
	for scope, status := range map[string]int{"systems": 75, "system": 0, "step": 0} {
		holder := a.Hold(rig.OLD, ".ctl/enq/"+scope+"/Q/r")
		b.Run("dsfs", "enq", "--test", "--scope", scope, "Q", "r").Exits(status)
		holder.Release()
	}
}

func testReports(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	holder := a.Hold(rig.OLD, "busy")
	waiter := b.Queue("cat", "busy")
	held, waiting := c.AwaitHolders("busy", 1)[0], c.AwaitWaiters("busy", 1)[0]
	assert.Equal(t, []any{"a", "systems", holder.PID}, []any{held.System, held.Scope, held.PID})
	assert.Equal(t, []any{"b", []string{held.Token}}, []any{waiting.System, waiting.BlockedBy})
	why := c.Run("dsfs", "why", "busy").OK()
	assert.Contains(t, why, "on system a")
	assert.Contains(t, why, "on system b")

	c.Run("dsfs", "cancel", held.Token).Exits(1)
	c.Run("dsfs", "cancel", waiting.Token).OK()
	waiter.Wait().Exits(1, "Operation canceled")
	holder.Release()
}

func testCycle(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	const cross = `exec 8>>"$1"; echo held; read -r _; exec 9>>"$2"`
	first, second := a.StartSh(cross, "x", "y"), b.StartSh(cross, "y", "x")
	first.AwaitOutput("held")
	second.AwaitOutput("held")
	first.Proceed()
	a.AwaitWaiting(first)
	second.Proceed()
	var cycle ctl.Cycle
	rig.Eventually(t, "the cycle", func() bool {
		for _, entry := range c.Contention() {
			for _, cycle = range entry.Cycles {
				return true
			}
		}
		return false
	})
	assert.Contains(t, cycle.Description, "on a")
	assert.Contains(t, cycle.Description, "on b")
	c.Run("dsfs", "cancel", b.AwaitWaiting(second).Token).OK()
	second.Wait().Exits(1, "Operation canceled")
	first.Wait().OK()
}

func testInside(t *testing.T, a, b, _ *rig.Mount) {
	t.Helper()
	a.Write("sorted", "2\n1\n")
	owner := a.StartSh(`exec 9>>sorted; echo held; read -r _; sort -o sorted sorted; mv sorted moved; echo renamed; read -r _ || :`)
	owner.AwaitOutput("held")
	outsider := b.Queue("cat", "sorted")
	owner.Proceed()
	owner.AwaitOutput("renamed")
	outsider.Wait().Exits(1, "No such file")
	follower := b.Queue("cat", "moved")
	owner.Release()
	assert.Equal(t, "1\n2\n", follower.Wait().OK())
}

func testCloseThenNoWait(t *testing.T, a, b, _ *rig.Mount) {
	t.Helper()
	const program = `
for i in range(100):
    os.close(os.open(sys.argv[1 + i % 2] + "/.ctl/enq/systems/Q/r", os.O_WRONLY | os.O_NONBLOCK))`
	a.Run(append(python(program), a.Root, b.Root)...).OK()
}

func testMap(t *testing.T, a, b, c *rig.Mount) {
	t.Helper()
	a.Write("text", "lower\n")
	reader := b.Hold(rig.SHR, "text")
	mapper := a.Start("dsfs", "map", "--in-place", "text", "--", "tr", "a-z", "A-Z")
	c.AwaitWaiters("text", 1)
	late := c.Queue("cat", "text")
	reader.Release()
	mapper.Wait().OK()
	assert.Equal(t, "LOWER\n", late.Wait().OK())
}

func testLargeJob(t *testing.T, a, b, _ *rig.Mount) {
	t.Helper()
	var flags []string
	name := func(i int) string { return fmt.Sprint(strings.Repeat("n", 140), i) }
	for i := range 10_000 {
		flags = append(flags, "--old="+name(i))
	}
	job := a.Within(3 * rig.Patience).HoldJob(flags...)
	b.Run("dsfs", "run", "--nowait", "--shr", name(9_999), "--", "true").Exits(75)
	job.Release()
	require.Empty(t, b.Run("dsfs", "run", "--nowait", "--shr", name(9_999), "--", "true").OK())
}
