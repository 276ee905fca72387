package takeover_test

import (
	"flag"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

var writeKills = flag.Int("writes.kills", 30, "how often the daemon is killed under whole writes")

func TestAWholeWriteIsJudgedAfterATakeover(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("a write was undone")
	m.Sh(`for f in good bad again; do echo old >$f; done; dsfs rule add whole '*'; dsfs rule add versions '*'`).OK()
	const rewrite = `exec >$1; echo one; echo ready >&2; read -r; echo two; exit $2`
	const recreate = `
import os, sys
os.unlink("again"); print("ready", file=sys.stderr, flush=True); sys.stdin.readline()
f = open("again", "w"); f.write("torn"); f.flush(); os._exit(1)`
	writers := []*rig.Process{m.StartSh(rewrite, "good", "0"), m.StartSh(rewrite, "new", "0"), m.StartSh(rewrite, "bad", "3"), m.Start("python3", "-ISc", recreate)}
	for _, p := range writers {
		rig.Eventually(t, "a writer", func() bool { return strings.Contains(p.Stderr(), "ready") })
	}
	m.BothWays()
	assert.NotContains(t, m.Run("ls").OK(), "new")
	for _, p := range writers {
		p.Proceed()
		p.Wait()
	}
	assert.Equal(t, "one\ntwo\none\ntwo\nold\nold\n", m.Run("cat", "good", "new", "bad", "again").OK())
	assert.Equal(t, "old\n", m.Sh(`cat .ctl/versions/good/*`).OK())
}

func TestAWriterThatDiesWhileNoDaemonServesHasFailed(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("a write was undone", "a file is incomplete")
	m.Sh(`echo old >whole; echo old >plain; dsfs rule add whole whole`).OK()
	const script = `
import sys
f = open(sys.argv[1], "w"); f.write("torn"); f.flush(); print("ready", flush=True); sys.stdin.readline()`
	writers := []*rig.Process{m.Start("python3", "-ISc", script, "whole"), m.Start("python3", "-ISc", script, "plain")}
	for _, p := range writers {
		p.AwaitOutput("ready")
	}
	before := m.Takeovers()
	m.Daemon().Signal(unix.SIGSTOP)
	for _, p := range writers {
		p.Signal(unix.SIGKILL)
	}
	m.Daemon().Signal(unix.SIGKILL)
	m.AwaitTakeover(before)
	assert.Equal(t, "old\n", m.Read("whole"))
	m.Run("cat", "plain").Exits(1, "Owner died")
}

// Each script checks its own file after each write, and that it has one version for each.
func TestWritesAreMadeOnceThroughKillsAtRandomMoments(t *testing.T) {
	t.Parallel()
	m := rig.Options{Deadline: 2*time.Minute + time.Duration(*writeKills)*time.Second}.Mount(t)
	m.AllowLog("a write was undone", "text cannot be written")
	m.Sh(`mkdir w v; dsfs rule add whole 'w/*'; dsfs rule add versions 'w/*'; dsfs rule add versions 'v/*'; dsfs alloc --recfm FB --lrecl 20 text`).OK()
	const loop = `
is() { got=$(cat "$1"); [ "$got" = "$2" ] || { echo "round $n: $1 has '$got', not '$2'"; exit 1; }; }
set -e; n=0
while [ ! -e "$1" ]; do n=$((n+1))
`
	scripts := []string{
		`sh -c "echo $n >w/a"; is w/a $n; sh -c 'exec >w/a; echo torn; exit 3' || :; is w/a $n`,
		`sh -c "echo $n >>w/log"; sh -c 'exec >>w/log; echo torn; kill -9 $$' || :; is w/log "$(seq $n)"`,
		`sh -c "echo $n >w/new$n"; is w/new$n $n; mv w/new$n w/moved; is w/moved $n`,
		`echo $n | dd of=w/synced conv=fsync status=none; is w/synced $n`,
		`echo $n | install /dev/stdin w/installed; is w/installed $n`,
		`sh -c "echo $n >v/plain"; is v/plain $n`,
		`seq $n $((n+3)) >.ctl/text/text; sh -c "echo -n a; echo b" >>.ctl/text/text; is .ctl/text/text "$(seq $n $((n+3)); echo ab)"`,
		`sh -c "echo $n >v/undone"; sh -c "echo wrong >v/undone"; dsfs undo v/undone >/dev/null; is v/undone $n`,
	}
	stop := rig.TempDir(t) + "/stop"
	var running []*rig.Process
	for _, script := range scripts {
		running = append(running, m.StartSh(loop+script+"\ndone", stop))
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range *writeKills {
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
		m.Crash()
	}
	require.NoError(t, os.WriteFile(stop, nil, 0o600))
	for _, p := range running {
		result := p.Wait()
		assert.Zero(t, result.Status, "%s", result)
	}
	m.AwaitIdle()
	for _, name := range []string{"w/synced", "w/installed", "v/plain"} {
		m.Sh(`diff <(cat .ctl/versions/$1/* $1) <(seq $(cat $1))`, name).OK()
	}
	for line := range strings.Lines(m.Log()) {
		if strings.Contains(line, "a write was undone") {
			assert.Regexp(t, `name=w/(a|log) .*(status 3|KILL)`, line)
		}
	}
	assert.Empty(t, m.Sh(`find "$1"/.dsfs -path '*/txn/*'`, m.Backing).OK())
}

func TestAnUploadIsJudgedAfterATakeover(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("a write was undone")
	m.Sh(`echo old >closed; echo old >dropped; dsfs rule add upload '*'`).OK()
	const server = `
import os, sys
fd = os.open(sys.argv[1], os.O_WRONLY|os.O_TRUNC); os.write(fd, b"one\n"); print("ready", flush=True); sys.stdin.readline()
os.write(fd, b"two\n")
if sys.argv[1] == "closed": os.close(fd)
os._exit(0)`
	servers := []*rig.Process{m.Start("python3", "-ISc", server, "closed"), m.Start("python3", "-ISc", server, "dropped")}
	for _, p := range servers {
		p.AwaitOutput("ready")
	}
	m.BothWays()
	for _, p := range servers {
		p.Proceed()
		p.Wait().OK()
	}
	assert.Equal(t, "one\ntwo\nold\n", m.Run("cat", "closed", "dropped").OK())
	m.BothWays()
	m.Sh(`echo rest | dd of=dropped oflag=append conv=notrunc`).Exits(1, "Owner died")
	assert.Equal(t, "old\n", m.Read("dropped"))
}
