package jobs_test

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

// parties are the ways to hold $1, and then on a line of input to ask for $2.
var parties = map[string]string{
	"opens":       `exec 8>>$1; echo held; read -r; : >>$2`,
	"unlinks":     `exec 8>>$1; echo held; read -r; exec rm $2`,
	"jobs":        `exec dsfs run --old $1 -- sh -c "echo held; read l; cat $2"`,
	"nested jobs": `exec dsfs run --old $1 -- sh -c "echo held; read l; dsfs run --old $2 -- true"`,
	"named":       `exec 8>.ctl/enq/system/Q/$1; echo held; read -r; : >.ctl/enq/system/Q/$2`,
	"dsfs enq":    `exec dsfs enq Q $1 -- sh -c "echo held; read l; dsfs enq Q $2 -- true"`,
}

func awaitWaiters(m *rig.Mount, n int) {
	m.Await(fmt.Sprint(n, " waiters"), func(rows []ctl.Lock) bool {
		waiters := map[string]bool{}
		for _, row := range rows {
			if row.State == ctl.StateWait {
				waiters[row.Token] = true
			}
		}
		return len(waiters) == n
	})
}

func startRing(m *rig.Mount, script string, n int) (ring []*rig.Process) {
	for i := range n {
		m.Write(fmt.Sprint("ring", i), "")
		ring = append(ring, m.StartSh(script, fmt.Sprint("ring", i), fmt.Sprint("ring", (i+1)%n)))
		ring[i].AwaitOutput("held")
	}
	return ring
}

func requireVictim(t *testing.T, p *rig.Process) {
	t.Helper()
	r := p.Wait()
	require.NotZero(t, r.Status, r)
	require.Contains(t, r.Stderr, "deadlock")
}

func TestRequestThatClosesACycleIsItsOnlyVictim(t *testing.T) {
	t.Parallel()
	for name, script := range parties {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const n = 3
			m := rig.New(t)
			ring := startRing(m, script, n)
			for i, p := range ring {
				awaitWaiters(m, i)
				p.Proceed()
			}
			requireVictim(t, ring[n-1])
			for _, p := range ring[:n-1] {
				p.Wait().OK()
			}
			line := m.AwaitLog("deadlock")
			for i := range n {
				assert.Contains(t, line, fmt.Sprint("ring", i))
			}
			assert.Equal(t, 1.0, metrics(t, m)["dsfs_deadlocks_total"]) //nolint:testifylint // a count is exact
		})
	}
}

func TestCycleClosedFromEverySideAtOnceHasOneVictim(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("deadlock")
		for round := range 8 {
			ring := startRing(m, parties[[]string{"opens", "jobs"}[round/2%2]], 2+round%2)
			for _, p := range ring {
				p.Proceed()
			}
			victims := 0
			for _, p := range ring {
				if r := p.Wait(); r.Status != 0 {
					r.Exits(1, edeadlk)
					victims++
				}
			}
			require.Equal(t, 1, victims, "round %d", round)
		}
	})
}

func TestTwoUpgradesDeadlock(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"opens":  `exec 8<f; echo held; read -r; : >>f`,
		"jobs":   `exec dsfs run --shr f -- bash -c 'echo held; read -r; : >>f'`,
		"change": `exec 8<.ctl/enq/system/Q/f; read -r token <&8; echo held; read -r; echo "change $token old" >.ctl/command`,
	} {
		t.Run(name, func(t *testing.T) {
			m := rig.New(t)
			m.AllowLog("deadlock")
			m.Write("f", "")
			first, second := held(m.Shell, "bash", "-ec", script), held(m.Shell, "bash", "-ec", script)
			first.Proceed()
			awaitWaiters(m, 1)
			second.Proceed()
			second.Wait().Exits(1, edeadlk)
			first.Wait().OK()
		})
	}
}

// The last reader could share a with the first, but for the writer between them. So it moves ahead.
func TestCycleThroughQueueOrder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("a", "")
	first := held(m.Shell, "bash", "-ec", `exec 8<a; echo held; read -r; : <b`)
	last := held(m.Shell, "bash", "-ec", `exec 8>b; echo held; read -r; : <a`)
	writer := m.QueueSh(`: >a`)
	first.Proceed()
	m.AwaitWaiting(first)
	last.Proceed()
	last.Wait().OK()
	first.Wait().OK()
	writer.Wait().OK()
}

func TestNoFalseDeadlockAfterAClose(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		// Each has closed one file by the time that it asks for the other.
		const script = `for i in {1..150}; do : >>$1; : >>$2; done`
		for _, p := range []*rig.Process{m.StartSh(script, "a", "b"), m.StartSh(script, "b", "a")} {
			p.Wait().OK()
		}
	})
}

func TestSuspectedCycleIsReportedButNotBroken(t *testing.T) {
	t.Parallel()
	for name, argv := range map[string][]string{
		"thread": {"python3", "-ISc", `import threading, time
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
first = open("f", "w")
open("f")`},
		"ancestor": {"bash", "-ec", `exec 9>f; cat f 9>&-; :`},
	} {
		t.Run(name, func(t *testing.T) {
			m := rig.New(t, "--self-wait", "wait")
			m.AllowLog("deadlock")
			p := m.Start(argv...)
			waiter := m.AwaitWaiters("f", 1)[0]
			rig.Eventually(t, "the cycle to be reported", func() bool { return len(m.Contention()[0].Cycles) == 1 })
			cycle := m.Contention()[0].Cycles[0]
			assert.False(t, cycle.Certain)
			assert.Contains(t, cycle.Description, strconv.Itoa(p.PID))
			assert.Contains(t, cycle.Remedy, "dsfs cancel "+waiter.Token)

			time.Sleep(1500 * time.Millisecond) // beyond the daemon's second look
			command(m.Shell, "cancel "+waiter.Token).OK()
			p.Wait().Exits(1, ecanceled)
		})
	}
}

// A goroutine that sleeps with the file open leaves its thread to others, which
// then seem to wait for themselves.
func TestGoroutinesNeverGetEDEADLK(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("suspected", "wait")
		rig.Together(t, 100, func(i int) error {
			f, err := os.OpenFile(m.Path("f"), unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND, 0o644)
			if err != nil {
				return err
			}
			defer f.Close()
			if i == 0 {
				time.Sleep(1500 * time.Millisecond) // beyond the daemon's second look
			}
			_, err = f.WriteString("x")
			return err
		})
		assert.Equal(t, strings.Repeat("x", 100), m.Read("f"))
	})
}

// Until it is seen to be inside the hold on a, the rename seems to wait for that,
// with the other process's open of b behind it.
func TestNoFalseDeadlockThroughARequestThatIsYetToBeJudged(t *testing.T) {
	t.Parallel()
	const program = `import os
child = os.fork()
for _ in range(150):
    os.close(os.open("b", os.O_CREAT|os.O_WRONLY))
    if child:
        os.rename("b", "a")
if child:
    assert os.wait()[1] == 0`
	m := rig.New(t)
	m.Run(dsfs("run --old a -- python3 -ISc", program)...).OK()
	m.Sh(`exec 9>>a; python3 -ISc "$1"; :`, program).OK()
}
