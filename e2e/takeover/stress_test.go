package takeover_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var (
	stressRounds = flag.Int("stress.rounds", 10, "how many kills, and how many upgrades, each stress test makes")
	stressRoles  = flag.String("stress.roles", "count count mapping read read append append replace replace names names whole atomic atomic transform",
		"the actors of the stress test")
)

// No program may get an error, and nothing may be torn, lost or done twice.
func TestAMixOfProgramsGoesOnThroughKillsAndUpgrades(t *testing.T) {
	t.Parallel()
	rig.Options{Deadline: 3*time.Minute + time.Duration(*stressRounds)*5*time.Second}.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.AllowLog("deadlock")
		descriptors := m.Count("descriptors")
		outside, roles := rig.TempDir(t), strings.Fields(*stressRoles)
		actor := func(role string, id int) *rig.Process {
			return m.Start("python3", "-IS", rig.Source("e2e/takeover/testdata/actor.py"), role, strconv.Itoa(id), outside)
		}
		actor("setup", 0).Wait().OK()
		m.Sh(`mkdir bank items; for f in bank/0 bank/1 bank/2 items/a items/b; do echo 0 >$f; done; : >log; : >bank/log; dsfs rule add whole whole`).OK()
		var actors []*rig.Process
		for id, role := range roles {
			actors = append(actors, actor(role, id))
		}

		random := rand.New(rand.NewPCG(1, 2))
		for range *stressRounds {
			for _, takeover := range []func(){m.Crash, m.Upgrade} {
				time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
				takeover()
			}
			for _, p := range actors {
				if !p.Running() {
					t.Fatal(p.Wait())
				}
			}
		}
		require.NoError(t, os.WriteFile(outside+"/stop", nil, 0o600))

		total, posted := map[string]int{}, 0
		for id, p := range actors {
			rounds, err := strconv.Atoi(strings.TrimSpace(p.Wait().OK()))
			require.NoError(t, err)
			total[roles[id]] += rounds
			if roles[id] == "atomic" {
				posted += rounds - rounds/3 // every third fails
			}
		}
		t.Log("rounds:", total)

		next := map[string]int{}
		for line := range strings.Lines(m.Read("log")) {
			id, n, _ := strings.Cut(strings.TrimSpace(line), " ")
			require.Equal(t, strconv.Itoa(next[id]), n, "the appends of actor %s", id)
			next[id]++
		}
		assert.Equal(t, 3*total["append"], strings.Count(m.Read("log"), "\n"))
		assert.Equal(t, fmt.Sprintf("%012d", total["count"]+total["mapping"]), m.Read("counter")[:12])
		assert.Equal(t, fmt.Sprintf("0 %d\n", posted), m.Sh(`echo $(($(cat bank/0) + $(cat bank/1) + $(cat bank/2))) $(wc -l <bank/log)`).OK())
		assert.Equal(t, strings.Repeat(fmt.Sprintln(total["transform"]), 2), m.Run("cat", "items/a", "items/b").OK())
		assert.Equal(t, 2**stressRounds, m.Takeovers())
		m.AwaitIdle()
		rig.Eventually(t, "the close of every descriptor", func() bool { return m.Count("descriptors") < descriptors+5 })
	})
}
