package work_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAnItemRunsWhereAndAsItWasQueued(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1", "--name", "nightly")
	q.Sh(`mkdir sub; cd sub
		printf 'echo $COLOUR ${PWD##*/} $DSFS_QUEUE $DSFS_ITEM $DSFS_WORKER "$1"; cat' >no-shebang; chmod +x no-shebang
		COLOUR=red dsfs work queue nightly -- ./no-shebang {}
		cd ..; COLOUR=blue PATH=sub:$PATH dsfs work queue nightly -- no-shebang '$(x)'`).OK()
	assert.Equal(t, "red sub nightly 1 1 {}\nblue mnt nightly 2 1 $(x)\n", q.do("sync").OK())
}

func TestWaitLeavesTheQueueOpenAndRunsCallbacks(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.do("queue", "--then", `echo $WAITER $DSFS_ITEM $DSFS_EXIT "$4" $(cat "$DSFS_RESULT"); dsfs work queue $DSFS_QUEUE -- echo follow-up`,
		"--", "sh", "-c", `echo 42 >"$DSFS_RESULT"`, "label").OK()
	assert.Equal(t, "me 1 0 label 42\nfollow-up\n", q.Env("WAITER=me").Run(q.argv("wait", nil)...).OK())

	q.addGates("slow")
	q.do("wait", "--timeout", "0").Exits(75, "1 item unfinished")
	q.do("sync", "--timeout", "0.05").Exits(75)
	q.open("slow")
	assert.Equal(t, "slow\n", q.do("sync").OK())
	q.do("status").Exits(1, "is gone", "sync")
}

func TestSyncReportsEveryFailure(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.add("printf oops >&2; exit 3")
	q.add("kill -SEGV $$")
	q.add("kill 0")
	q.do("queue", "--", "no-such-program", "x").OK()
	q.add("true", "--then", "exit 9")
	q.add(`head -c 17M /dev/zero >"$DSFS_RESULT"`)
	q.add("echo fine")
	r := q.do("sync").Exits(1, "oops\ndsfs work sync: item 1 (", "failed: exit status 3", "killed by SIGSEGV", "killed by SIGTERM",
		"item 4 (no-such-program x) failed: no-such-program: command not found", "--then failed: exit status 9",
		"result is over the limit of 16 MiB", "6 of 7 items failed")
	assert.Equal(t, "fine\n", r.Stdout)
}

func TestWrongRequestsGetClearErrors(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	q := s.newQueue("--name", "q")
	q.do("close").OK()
	for script, want := range map[string]struct {
		status int
		text   string
	}{
		"queue q -- true":                  {1, "queue q is closed"},
		"queue q":                          {2, "give a command after --"},
		"queue q true":                     {2, "put the command after --"},
		"queue q -0 -- true":               {2, "-0 needs --from"},
		"queue q --from missing -- true":   {1, "missing: no such file"},
		"queue q --old /etc/hosts -- true": {1, "not in a dsfs mount"},
		"queue q --from - --old {#} -- ls": {2, "before it has a number"},
		"queue q --from - --shr {%} -- ls": {2, "before it has a number"},
		"wait nope":                        {1, "there is no queue nope"},
		"status nope":                      {1, "there is no queue nope"},
		"sync ''":                          {1, "not a valid name"},
		"new --name q":                     {1, "queue q exists already"},
		"new --name ../x":                  {2, "not a valid name"},
		"new -j 0":                         {2, "-j must be from 1 to 1024"},
		"new --owner 99999999":             {1, "no process 99999999"},
		"flush":                            {1, "only an item can flush"},
	} {
		s.Sh("dsfs work "+script).Exits(want.status, want.text)
	}
	q.do("sync").OK()
}

func TestATimeoutKillsAGrandchildThatLeftItsSession(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	var item, want collected
	for i, limit := range []string{"1.5s", "8s"} { // a busy machine may not start both gates in time
		require.NoError(t, os.RemoveAll(q.outside("started")))
		q.add(`(setsid env -i GATES="$GATES" "$GATES/gate" grandchild &); echo so far; gate child`, "--timeout", limit, "--old", "f")
		item = decode[collected](t, q.do("wait-one", "--json").Exits(1).Stdout)
		want = collected{Item: i + 1, Exit: 124, Attempts: 1, Args: item.Args, Stdout: "so far\n", Error: "timed out after " + limit}
		if len(q.started()) == 2 {
			break
		}
	}
	assert.Equal(t, want, item)
	assert.False(t, rig.Alive(q.pid("grandchild")))
	assert.Empty(t, q.Locks())
	q.do("sync").OK()
}

func TestWhatAnItemLeavesBehindEndsWithIt(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.add(`setsid gate daemon & until [ -s "$GATES/started" ]; do sleep 0.01; done; echo parent`, "--old", "f")
	assert.Equal(t, "parent\n", q.do("sync").Exits(1, "left a background process").Stdout)
	assert.False(t, rig.Alive(q.pid("daemon")))
}

func TestFlushHandsOverOutputBeforeTheItemEnds(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.add("echo early; dsfs work flush; gate g; echo late")
	q.awaitStarted("g")
	assert.Equal(t, "early\n", q.do("wait", "--timeout", "0").Exits(75).Stdout)
	q.open("g")
	assert.Equal(t, "late\n", q.do("wait").OK())

	q.add("echo early; dsfs work flush; echo late")
	assert.Equal(t, "early\nlate\n", decode[collected](t, q.do("wait-one", "--json").OK()).Stdout)
	q.do("sync").OK()
}

func TestBinaryDataAndLongLinesAreNotInterleaved(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	blobs := map[string]string{"long": strings.Repeat("é€", 600_000)}
	for _, name := range six[:3] {
		blob := make([]byte, 2<<20)
		_, _ = rand.Read(blob)
		blobs[name] = string(blob)
	}
	q := s.newQueue("-j", "4")
	for name, blob := range blobs {
		s.Write(name, blob)
		q.add(fmt.Sprintf("gate %s; tee /dev/stderr <%[1]s", name))
	}
	s.awaitStarted("1", "2", "3", "long")
	s.open("all")
	r := q.do("wait").Exits(0)
	assert.Len(t, r.Stdout, 3*(2<<20)+len(blobs["long"]))
	assert.Zero(t, strings.Compare(r.Stdout, r.Stderr))
	for name, blob := range blobs {
		assert.GreaterOrEqual(t, strings.Index(r.Stdout, blob), 0, "%s is whole", name)
	}

	q.add("cat 1")
	assert.True(t, bytes.Equal([]byte(blobs["1"]), decode[collected](t, q.do("wait-one", "--json").OK()).Exact))
	q.add("cat long")
	item := decode[collected](t, q.do("sync", "--json").OK())
	assert.Zero(t, strings.Compare(blobs["long"], item.Stdout))
	assert.Nil(t, item.Exact)
}

func TestOutputThatACollectorCannotPrintIsKept(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue()
	q.add("seq 200000")
	q.Sh(`dsfs work wait $1 >/dev/full`, q.name).Exits(1, "no space left")
	q.await("its return", func(s status) bool { return s.Uncollected == 1 })
	assert.Len(t, lines(q.do("sync").OK()), 200000)
}

func TestDiscardOutputKeepsResults(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("--discard-output")
	q.add(`echo out; echo err >&2; printf kept >"$DSFS_RESULT"`)
	item := decode[collected](t, q.do("sync", "--json").OK())
	assert.Equal(t, collected{Item: 1, Attempts: 1, Args: item.Args, Result: "kept"}, item)
}

func TestItemsFromAPipeStartBeforeItEnds(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "2")
	feeder := q.start("queue", "--from", "-", "--old", "{}.out", "--", "gate")
	for _, name := range []string{"first", "second"} {
		_, err := fmt.Fprint(feeder.Stdin, name, "\r\n\r\n")
		require.NoError(t, err)
		q.awaitStarted(name)
		q.AwaitHolders(name+".out", 1)
	}
	feeder.Release()
	q.open("all")
	q.do("sync").OK()
}

func TestManyItemsAreEachCollectedOnceByRivalCollectors(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "4")
	q.do("pause").OK()
	q.Sh(`seq 600 | dsfs work queue $1 --from - -- echo {#}-{}`, q.name).OK()
	rival := q.start("wait")
	var want []string
	for n := 1; n <= 600; n++ {
		want = append(want, strconv.Itoa(n)+"-"+strconv.Itoa(n))
	}
	assert.ElementsMatch(t, want, lines(q.do("wait").OK()+rival.Wait().OK()))
	q.do("sync").OK()
}

func TestAQueueEndsWithItsOwner(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	shell := s.Start("setsid", "-w", "sh", "-c",
		`dsfs work new --name q --teardown 'echo down >>"$GATES/log"' -j 1; dsfs work queue q --old f -- gate g; read -r _ || :`)
	item := s.pid("g")
	q := queue{s, "q"}
	q.do("pause", "--timeout", "0").Exits(75)
	waiter := q.start("wait-one")
	q.await("the waiter", func(s status) bool { return s.State == "open" })
	shell.Release()
	waiter.Wait().Exits(1, "its owner", "exited", "detach")
	assert.False(t, rig.Alive(item))
	s.awaitNoQueues()
	assert.Equal(t, []string{"down"}, s.lines("log"))
	s.awaitNoTemporaries()
}

func TestADetachedQueueOutlivesItsShell(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	token := strings.TrimSpace(s.Run("setsid", "-w", "sh", "-ec",
		`q=$(dsfs work new -j 2); seq 6 | dsfs work queue $q --from - -- sh -c 'gate $0; echo $0; echo e$0 >&2'; dsfs work detach $q`).OK())
	q := s.onlyQueue()
	assert.True(t, q.status().Detached)
	s.open("all")
	q.await("every item", func(s status) bool { return s.Succeeded == 6 })

	s.Run("dsfs", "work", "attach", token+"X").Exits(1, "token is not valid")
	s.Run("dsfs", "work", "attach", "nonsense").Exits(1, "not a valid token")
	r := s.Run("setsid", "-w", "sh", "-ec", `q=$(dsfs work attach "$0"); ! dsfs work attach "$0" 2>/dev/null; dsfs work sync $q`, token).Exits(0)
	assert.ElementsMatch(t, six, lines(r.Stdout))
	assert.Len(t, lines(r.Stderr), 6)
	s.Run("dsfs", "work", "attach", token).Exits(1, "token is not valid")
}

func TestAQueueIsItsUsersAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "--allow-other")
	require.NoError(t, os.Chmod(s.Root, 0o777))
	alice, bob := s.As(rig.Alice, 77), s.As(rig.Bob)
	token := strings.TrimSpace(alice.Sh(`dsfs work new --name hers >/dev/null; dsfs work queue hers -- id -G; dsfs work detach hers`).OK())

	for _, script := range []string{"attach " + token, "status hers", "pause hers", "clear hers", "wait hers", "queue hers -- id"} {
		bob.Sh("dsfs work "+script).Exits(1, "belongs to another user")
	}
	assert.Equal(t, "[]\n", bob.Sh(`ls .ctl/work; dsfs work list --json`).OK())
	bob.Sh(`cat .ctl/work/hers/items.json || echo pause >.ctl/work/hers/ctl`).Exits(1)

	// Root may steer it, but would run her callbacks by collecting.
	assert.Contains(t, s.Sh(`dsfs work pause hers; dsfs work list`).OK(), "paused,detached")
	for _, script := range []string{"attach " + token, "wait hers", "queue hers -- id"} {
		s.Sh("dsfs work "+script).Exits(1, "belongs to another user")
	}
	assert.Equal(t, "61001 77\n", alice.Sh(`dsfs work sync $(dsfs work attach $1)`, token).OK())

	s.Write("roots", "x\n")
	alice.Sh(`echo a >mine; dsfs map --out {}.out mine -- cat; dsfs map --resume --out {}.out mine -- cat; test -O mine.out`).OK()
	alice.Sh(`dsfs map --in-place roots -- tr x y`).Exits(1, "permission denied")
	assert.Equal(t, "x\n", s.Read("roots"))
}

func TestTheResultOfAKilledWorkersItemGoesToNoOther(t *testing.T) {
	t.Parallel()
	q := newSite(t).newQueue("-j", "1")
	q.add(`echo stale >"$DSFS_RESULT"; kill -KILL $PPID; sleep 600`)
	q.add("true")
	q.do("wait-one").Exits(1, "its worker")
	assert.Empty(t, decode[collected](t, q.do("wait-one", "--json").OK()).Result)
	q.do("sync").OK()
}

func TestTheTemporaryDirectoryMayBeRelative(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "a\nb\n")
	const script = `export DSFS_MOUNT="$PWD" TMPDIR=scratch; cd "$GATES" && mkdir scratch &&
		dsfs map --split 1 "$DSFS_MOUNT/f" -- sh -c 'cd "$DSFS_WORKER_DIR" && cat' &&
		q=$(dsfs work new) && dsfs work queue $q -- echo c && dsfs work sync $q && rmdir scratch`
	assert.Equal(t, "a\nb\nc\n", s.Sh(script).OK())
}
