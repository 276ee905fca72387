package sysplex_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

const holdThenWrite = `exec 9>>f; echo held; read -r _; printf 1 >&9`

func TestTakeoverKeepsTheLeaseTheHoldsAndTheOrder(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	holder := a.StartSh(holdThenWrite)
	holder.AwaitOutput("held")
	waiters := []*rig.Process{b.QueueSh("printf 2 >>f"), a.QueueSh("printf 3 >>f"), b.QueueSh("printf 4 >>f")}
	tokens := func() (all []string) {
		for _, row := range b.Locks() {
			all = append(all, row.Token+" "+row.State)
		}
		return all
	}
	before := tokens()

	a.BothWays()
	assert.Equal(t, before, tokens())
	holder.Proceed()
	for _, program := range append(waiters, holder) {
		program.Wait().OK()
	}
	assert.Equal(t, "1234", b.Read("f"))
	assert.Zero(t, a.Count("leases_lost"))
	assert.NotContains(t, b.Log(), "has left")
}

func TestTakeoverKeepsTransactionsFromOtherHostsUntilTheyCommit(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	a.Sh(`echo old >f; echo old >g.csv; dsfs rule add whole '*.csv'`).OK()
	const write = `exec 9>"$1"; printf ne >&9; echo held; read -r _; echo w >&9`
	writers := []*rig.Process{a.Start("dsfs", "run", "--atomic", "--", "sh", "-c", write, "sh", "f"), a.StartSh(write, "g.csv")}
	for _, writer := range writers {
		writer.AwaitOutput("held")
	}
	reader := b.Queue("cat", "f", "g.csv")
	a.BothWays()
	for _, writer := range writers {
		writer.Proceed()
		writer.Wait().Exits(0)
	}
	assert.Equal(t, "new\nnew\n", reader.Wait().OK())
}

func TestSuccessorThatIsCutOffIsFencedAndRejoins(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", shortLease), p.join("b", longLease)
	holder := a.StartSh(holdThenWrite)
	holder.AwaitOutput("held")
	heir := b.QueueSh("printf heir >f")
	a.Cut()
	a.Crash()
	a.awaitStatus("lease", "lost")
	a.Sh("cat f").Exits(1, eio)
	heir.Wait().OK()
	a.Crash()

	a.Mend()
	a.awaitRejoin()
	a.Crash()
	holder.Proceed()
	holder.Wait().Exits(1, "write error")
	assert.Equal(t, "heir", a.Read("f"))
	assert.Equal(t, 3, a.Takeovers())
	assert.Equal(t, 1, a.Count("leases_lost"))
}

func TestCounterOnTwoHostsLosesNothingThroughKills(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	a.Write("n", "0\n")
	const count = `echo started; until [ -e stop ]; do { read -r n <&9; echo $((n+1)) >n; } 9<>n; echo >&2; done`
	counters := []*rig.Process{a.StartSh(count), a.StartSh(count), b.StartSh(count)}
	for _, counter := range counters {
		counter.AwaitOutput("started")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 8 {
		before := a.Takeovers()
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		a.Daemon().Signal(unix.SIGKILL)
		a.AwaitTakeover(before)
	}
	a.Write("stop", "")
	total := 0
	for _, counter := range counters {
		total += strings.Count(counter.Wait().Exits(0).Stderr, "\n")
	}
	assert.Equal(t, strconv.Itoa(total)+"\n", b.Read("n"))
	rig.Eventually(t, "an empty table", func() bool { return len(b.Locks()) == 0 })
	assert.Zero(t, a.Count("leases_lost")+b.Count("leases_lost"))
}
