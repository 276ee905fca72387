package work_test

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var six = []string{"1", "2", "3", "4", "5", "6"}

func threeOfSixRunning(t *testing.T) queue {
	t.Helper()
	q := newSite(t).newQueue("-j", "3")
	q.addGates(six...)
	q.awaitStarted(six[:3]...)
	return q
}

func (q queue) requirePausedAfterThree() {
	q.t.Helper()
	q.await("three items to end", func(s status) bool { return s.Succeeded == 3 })
	now := q.status()
	require.Equal(q.t, "paused", now.State)
	require.Equal(q.t, []int{3, 0, 0}, []int{now.Queued, now.Running, now.ActiveWorkers})
	require.Equal(q.t, six[:3], q.started())
}

func TestPauseWithALongTimeoutReturnsWhenTheRunningItemsEnd(t *testing.T) {
	t.Parallel()
	q := threeOfSixRunning(t)
	pause := q.start("pause", "--timeout", "10m")
	q.await("the pause", func(s status) bool { return s.State == "paused" })
	assert.True(t, pause.Running())
	q.open("all")
	pause.Wait().OK()
	q.requirePausedAfterThree()

	q.do("resume").OK()
	q.awaitStarted(six...)
	assert.ElementsMatch(t, six, lines(q.do("sync").OK()))
}

func TestAShellSteersAQueueThroughItsFiles(t *testing.T) {
	t.Parallel()
	q := threeOfSixRunning(t)
	sh := q.In(q.Path(".ctl/work/" + q.name))
	assert.Equal(t, "ctl\nitems.json\nstatus\nstatus.json\n", sh.Run("ls").OK())
	assert.Equal(t, q.name+"\n", q.Run("ls", "-A", ".ctl/work").OK())
	assert.Subset(t, lines(sh.Sh(`echo pause >ctl; cat status`).OK()), []string{"state: paused", "workers: 3", "active_workers: 3", "queued: 3"})
	sh.Sh(`echo halt >ctl`).Exits(1, "Invalid argument")
	q.open(six[:3]...)
	q.requirePausedAfterThree()

	sh.Sh(`echo resume >ctl`).OK()
	last := q.pid("6")
	type row struct {
		Item  int
		State string
		Args  []string
	}
	rows := decode[[]row](t, sh.Run("cat", "items.json").OK())
	require.Len(t, rows, 6)
	assert.Equal(t, row{1, "succeeded", []string{"sh", "-c", "gate 1; echo 1"}}, rows[0])
	assert.Equal(t, "running", rows[5].State)

	sh.Sh(`echo clear >ctl`).OK()
	assert.False(t, rig.Alive(last))
	assert.ElementsMatch(t, six[:3], lines(q.do("sync").OK()), "what had ended is kept")
}

func TestWaitOneLoopWithADeadlineAndThenClear(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "4")
	for _, n := range []string{"2", "3"} {
		q.do("queue", "--", "sh", "-c", `echo out; echo err >&2; printf $(($1 * $1)) >"$DSFS_RESULT"`, "square", n).OK()
	}
	q.add("setsid gate escaped & gate slow")
	q.addGates("a", "b", "c", "never")
	pids := []int{q.pid("escaped"), q.pid("slow"), q.pid("a"), q.pid("b"), q.pid("c")}

	results := map[string]string{}
	for deadline := time.Now().Add(time.Second); ; {
		r := q.do("wait-one", "--json", "--timeout", max(time.Until(deadline), 0).String())
		if r.Status != 0 {
			assert.Empty(t, r.Exits(75, "timed out").Stdout)
			break
		}
		item := decode[collected](t, r.Stdout)
		assert.Equal(t, collected{Item: item.Item, Attempts: 1, Args: item.Args, Result: item.Result, Stdout: "out\n", Stderr: "err\n"}, item)
		results[item.Args[4]] = item.Result
	}
	assert.Equal(t, map[string]string{"2": "4", "3": "9"}, results)

	q.do("clear").OK()
	for _, pid := range pids {
		assert.False(t, rig.Alive(pid))
	}
	q.do("wait-one").Exits(3)
	assert.NotContains(t, q.started(), "never")
	assert.Equal(t, 5, q.status().Cleared)

	q.add("echo again")
	assert.Equal(t, "again\n", q.do("sync").OK())
}

func TestClearWithGraceLetsAnItemFinish(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "2", "--teardown", `echo down >>"$GATES/log"`)
	q.addGates("quick", "slow", "never")
	q.awaitStarted("quick")
	slow := q.pid("slow")
	waiter := q.start("wait")
	patient := q.start("clear", "--grace", "10m")
	q.await("the clear", func(s status) bool { return s.Cleared == 1 })
	q.open("quick")
	waiter.AwaitOutput("quick")
	assert.True(t, rig.Alive(slow))

	q.do("clear", "--grace", "0.1").OK()
	patient.Wait().OK()
	assert.False(t, rig.Alive(slow))
	assert.Equal(t, []string{"down", "down"}, q.lines("log"))
	waiter.Wait().Exits(1, "did not finish", "cleared")
	q.do("sync").OK()
	assert.Len(t, q.lines("log"), 2)
}

func TestACategorySharesItsWorkersAndStarvesNoQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Run("dsfs", "work", "category", "db", "--max-workers", "2").OK()
	first, second := s.newQueue("-j", "4", "--category", "db"), s.newQueue("-j", "4", "--category", "db")
	first.addGates("a1", "a2", "a3", "a4")
	s.awaitStarted("a1", "a2")
	second.addGates("b1", "b2")
	s.awaitStarted("b1")
	active := func() []int { return []int{first.status().Running, second.status().Running} }
	assert.Equal(t, []int{2, 1}, active())
	assert.Contains(t, s.Run("dsfs", "work", "category", "db").OK(), "max_workers: 2\nactive_workers: 3\n")

	s.open("a1")
	first.await("a1 to end", func(s status) bool { return s.Succeeded == 1 })
	assert.Equal(t, []int{1, 1}, active())

	s.Run("dsfs", "work", "category", "db", "--max-workers", "5").OK()
	s.awaitStarted("a3", "a4", "b2")
	s.open("all")
	assert.Len(t, lines(first.do("sync").OK()+second.do("sync").OK()), 6)
	assert.Contains(t, s.Run("dsfs", "work", "category", "db", "--json").OK(), `"active_workers":0,"queues":[]`)
}

func TestHooksRunOncePerWorkerAndCleanupLastThoughNobodyWaits(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	q := s.newQueue("-j", "2",
		"--setup", `echo "MINE=state of $DSFS_WORKER" >>"$DSFS_ENV"; echo $DSFS_WORKER >"$DSFS_WORKER_DIR/id"; echo setup $DSFS_WORKER >>"$GATES/log"`,
		"--teardown", `echo teardown $DSFS_WORKER $MINE $(cat "$DSFS_WORKER_DIR/id") >>"$GATES/log"`,
		"--cleanup", `echo "cleanup [$MINE$DSFS_WORKER$DSFS_WORKER_DIR]" >>"$GATES/log"; echo bye`)
	for _, name := range six {
		q.add("gate " + name + `; echo item $DSFS_WORKER $MINE $(cat "$DSFS_WORKER_DIR/id") >>"$GATES/log"`)
	}
	q.awaitStarted("1", "2")
	q.do("close").OK()
	q.open("all")
	q.await("the cleanup", func(s status) bool { return s.State == "finished" })

	log := s.lines("log")
	require.Len(t, log, 11)
	assert.Equal(t, "cleanup []", log[10])
	for _, n := range []string{"1", "2"} {
		var own []string
		for _, line := range log[:10] {
			if line[len(line)-1:] == n {
				own = append(own, line)
			}
		}
		require.GreaterOrEqual(t, len(own), 3)
		assert.Equal(t, "setup "+n, own[0])
		assert.Equal(t, fmt.Sprintf("teardown %s state of %[1]s %[1]s", n), own[len(own)-1])
		for _, line := range own[1 : len(own)-1] {
			assert.Equal(t, fmt.Sprintf("item %s state of %[1]s %[1]s", n), line)
		}
	}
	s.awaitNoTemporaries()
	assert.Equal(t, "bye\n", q.do("sync").OK())
}

func TestAServerThatSetupStartsLastsUntilTeardown(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1", "--setup", `gate server & echo SERVER=$! >"$DSFS_ENV"`, "--teardown", `kill -0 $SERVER`)
	server := q.pid("server")
	q.add(`kill -0 $SERVER`)
	q.add(`kill -0 $SERVER && echo $SERVER`)
	assert.Equal(t, strconv.Itoa(server)+"\n", q.do("sync").OK())
	assert.False(t, rig.Alive(server))
}

func TestAFailingHookIsReported(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	q := s.newQueue("-j", "2", "--setup", "echo no licence >&2; exit 7", "--cleanup", "echo cleaned")
	q.addGates("never")
	r := q.do("sync").Exits(1, "no licence", "setup hook of worker 1 failed: exit status 7", "item 1", "did not run")
	assert.Equal(t, "cleaned\n", r.Stdout)
	assert.Empty(t, s.started())

	q = s.newQueue("-j", "2", "--setup", `[ $DSFS_WORKER = 2 ]`)
	q.add("echo $DSFS_WORKER")
	assert.Equal(t, "2\n", q.do("sync").Exits(1, "setup hook of worker 1").Stdout, "the other worker does the work")

	s.newQueue("-j", "1", "--setup", `echo export A=1 >"$DSFS_ENV"`).do("sync").Exits(1, "line 1 of $DSFS_ENV is not KEY=value")
	s.newQueue("-j", "1", "--teardown", "exit 3", "--cleanup", "exit 4").do("sync").
		Exits(1, "teardown hook of worker 1 failed: exit status 3", "cleanup hook failed: exit status 4")
}

func TestCtrlCStopsTheScriptThatRunsAMap(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "")
	script := s.Start("env", "--default-signal=INT", "bash", "-c", "dsfs map f -- gate item; echo went on")
	s.awaitStarted("item")
	require.NoError(t, syscall.Kill(-script.PID, syscall.SIGINT))
	assert.Empty(t, script.Wait().Exits(130, "--resume").Stdout)
}

func TestATokenThatExpiresDoesNotCutASyncShort(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.add("gate item; head -c 5M /dev/zero")
	sync := q.StartSh("dsfs work sync " + q.name + " | { gate reader; wc -c; }")
	q.await("the sync", func(s status) bool { return s.State == "closed" })
	q.do("detach", "--ttl", "1ms").OK()
	q.open("item")
	q.await("the end of the work", func(s status) bool { return s.State == "finished" })
	q.open("reader")
	assert.Equal(t, "5242880\n", sync.Wait().OK())
	q.awaitNoQueues()
}
