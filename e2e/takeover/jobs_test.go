package takeover

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/history"
)

var jobKills = flag.Int("jobs.kills", 25, "how often the daemon is killed under a load of jobs")

// entriesOf returns the history's entries for the jobs that have a name.
func entriesOf(t *testing.T, m *rig.Mount, name string) (all []history.Entry) {
	t.Helper()
	for line := range strings.Lines(m.Read(".ctl/history")) {
		var e history.Entry
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		if e.Job != nil && e.Name == name {
			all = append(all, e)
		}
	}
	return all
}

func TestJobsKeepTheirDispositionsAndTheirOrder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("ledger", "old\n")
	first := m.StartSh(`dsfs run --name FIRST --dd L:old,keep,restore=ledger --dd N:new,keep,delete=made -- sh -c 'echo bad >ledger; echo in; read x; exit 3'`)
	first.AwaitOutput("in")
	var waiters []*rig.Process
	for i := range 3 {
		waiters = append(waiters, m.StartSh(`dsfs run --dd L:mod=ledger -- sh -c "echo $1 >>ledger"`, fmt.Sprint(i)))
		m.AwaitWaiters("ledger", i+1)
	}
	m.BothWays()
	first.Proceed()
	first.Wait().Exits(3)
	for _, w := range waiters {
		w.Wait().OK()
	}
	assert.Equal(t, "old\n0\n1\n2\n", m.Read("ledger"))
	assert.NoFileExists(t, m.Path("made"))
	entries := entriesOf(t, m, "FIRST")
	require.Len(t, entries, 1)
	assert.Equal(t, 3, entries[0].Exit)
	assert.Equal(t, []string{"ledger"}, entries[0].Wrote)
}

func TestAtomicJobUndoesWhatItWroteUnderEachDaemon(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("a", "a\n")
	m.Write("b", "b\n")
	job := m.StartSh(`dsfs run --atomic -- sh -c 'exec 3<>a; echo 1 >new; echo in; read x; echo 2 >&3; rm b; exit 3'`)
	job.AwaitOutput("in")
	m.BothWays()
	job.Proceed()
	job.Wait().Exits(3, "restored a, b; removed new")
	assert.Equal(t, "a\nb\n", m.Sh(`cat *`).OK())
}

func TestJobWhoseClientDiesInThePauseEndsAbnormally(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("ledger", "old\n")
	job := m.StartSh(`exec dsfs run --name DIES --dd L:old,keep,restore=ledger -- sh -c 'echo bad >ledger; echo in; exec sleep 600'`)
	job.AwaitOutput("in")
	m.Daemon().Signal(unix.SIGSTOP)
	job.Signal(unix.SIGKILL)
	m.Daemon().Signal(unix.SIGKILL)
	m.AwaitTakeover(0)
	assert.Equal(t, "old\n", m.Read("ledger"))
	rig.Eventually(t, "its entry", func() bool { return len(entriesOf(t, m, "DIES")) == 1 })
	m.AwaitIdle()
}

// jobLoad runs rounds until a file appears. In each, every kind of job succeeds once and fails once.
const jobLoad = `
expect() { want=$1; shift; got=0; "$@" 2>"$out/stderr" || got=$?; [ $got = $want ] || { echo "round $n: status $got of $*"; cat "$out/stderr"; exit 1; }; }
out=$1; n=0; : >plain; : >atomic; : >steps; dsfs alloc --gdg --limit 2 group
while [ ! -e "$out/stop" ]; do
	n=$((n+1)); export n
	expect 0 dsfs run --name PLAIN --dd P:mod,keep,restore=plain --dd 'G:new=group(+1)' --dd T:new,delete=temp -- sh -c 'echo $n >>plain'
	expect 3 dsfs run --name PLAIN --dd P:old,keep,restore=plain --dd T:new,keep,delete=temp -- sh -c 'echo bad >plain; exit 3'
	expect 0 dsfs run --name ATOMIC --atomic -- dsfs run --atomic -- sh -c 'echo $n >>atomic'
	expect 3 dsfs run --name ATOMIC --atomic -- sh -c 'dsfs run --atomic -- sh -c "echo bad >>atomic"; mv atomic temp; exit 3'
	night='dsfs run --name ONE --dd S:mod=steps -- sh -c "echo $n >>steps" && dsfs run --name TWO --dd S:mod=steps -- sh -c "echo two >>steps; exit \$(cat)" <"$0"'
	echo 3 >"$out/status"; expect 3 dsfs run --name NIGHT -- sh -c "$night" "$out/status"
	echo 0 >"$out/status"; expect 0 dsfs run --name NIGHT --restart -- sh -c "$night" "$out/status"
	expect 0 dsfs enq TEST name -- true
done
echo $n`

func TestJobsAreDoneOnceThroughKillsAtRandom(t *testing.T) {
	t.Parallel()
	m, out := rig.New(t), t.TempDir()
	load := m.Within(10*time.Minute).StartSh(jobLoad, out)
	for i := 0; i < *jobKills && load.Running(); i++ {
		time.Sleep(rand.N(60 * time.Millisecond))
		m.Crash()
	}
	require.NoError(t, os.WriteFile(filepath.Join(out, "stop"), nil, 0o600))
	var rounds int
	_, err := fmt.Sscan(load.Wait().OK(), &rounds)
	require.NoError(t, err)
	var numbers, steps string
	for n := 1; n <= rounds; n++ {
		numbers, steps = numbers+fmt.Sprintln(n), steps+fmt.Sprintf("%d\ntwo\n", n)
	}
	assert.Equal(t, numbers, m.Read("plain"))
	assert.Equal(t, numbers, m.Read("atomic"))
	assert.Equal(t, steps, m.Read("steps"))
	assert.Contains(t, m.Sh(`ls group`).OK(), fmt.Sprintf("G%04d", rounds))
	for _, name := range []string{"PLAIN", "ATOMIC", "NIGHT", "ONE", "TWO"} {
		assert.Len(t, entriesOf(t, m, name), 2*rounds, name)
	}
	m.AwaitIdle()
	t.Log(rounds, "rounds")
}
