package sysplex_test

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// An increment read a value. If its write failed, it may or may not have counted.
type increment struct {
	read   int
	stored bool
}

var counterModel = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, _, output any) (bool, any) {
		if inc := output.(increment); inc.read != state {
			return !inc.stored, state
		}
		return true, state.(int) + 1
	},
}

func (h *host) startCounter(how ...string) *rig.Process {
	argv := []string{"python3", "-ISu", rig.Source("e2e/sysplex/testdata/counter.py"), h.Path("counter")}
	return h.In("/").Start(append(argv, how...)...)
}

func TestCounterSurvivesEveryFault(t *testing.T) {
	t.Parallel()
	p := newPlex(t, threeMembers)
	hosts := []*host{p.join("a", shortLease), p.join("b", shortLease), p.join("c", shortLease)}
	hosts[0].Write("counter", "0000000000")
	var workers, caught []*rig.Process
	for _, h := range hosts {
		for _, how := range []string{"once", "reopen"} {
			workers = append(workers, h.startCounter(how))
		}
	}
	progress := func(workers ...*rig.Process) {
		before := map[*rig.Process]int{}
		for _, w := range workers {
			before[w] = strings.Count(w.Stdout(), "True")
		}
		for w, n := range before {
			rig.Eventually(t, "progress", func() bool { return strings.Count(w.Stdout(), "True") > n+5 })
		}
	}
	progress(workers...)
	for i, name := range []string{"killed", "frozen", "cut off", "frozen", "killed", "cut off"} {
		victim, witness := hosts[i%3], (i+1)%3
		// In the first round the fault falls between a read and its write, and
		// in the second wherever it may, while etcd also loses its leader.
		if i < 3 {
			caught = append(caught, victim.startCounter("pause", []string{"once", "once", "reopen"}[i]))
			caught[i].AwaitOutput("paused")
		}
		faults[name].begin(victim)
		if i >= 3 {
			leader := p.Leader()
			leader.Kill()
			p.Leader()
			leader.Start()
		}
		rig.Eventually(t, "the lease to end", func() bool {
			members := hosts[witness].Status()["members"]
			return members != "unknown" && !strings.Contains(members, string("abc"[i%3]))
		})
		progress(workers[2*witness])
		faults[name].end(victim)
		progress(workers...)
		if i < 3 {
			caught[i].Release()
			require.Contains(t, caught[i].Stdout(), "False")
		}
	}

	var history []porcupine.Operation
	for _, w := range append(workers, caught...) {
		w.Release()
		for line := range strings.Lines(w.Stdout()) {
			var op porcupine.Operation
			var inc increment
			_, err := fmt.Sscan(line, &op.Call, &op.Return, &inc.read, &inc.stored)
			require.NoError(t, err)
			op.Output = inc
			if !inc.stored {
				op.Return = math.MaxInt64
			}
			history = append(history, op)
		}
	}
	final, err := strconv.Atoi(hosts[0].Stored("counter"))
	require.NoError(t, err)
	t.Logf("%d attempts made %d", len(history), final)
	history = append(history, porcupine.Operation{Call: math.MaxInt64 - 2, Return: math.MaxInt64 - 1, Output: increment{final, true}})
	require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(counterModel, history, rig.Patience))
}
