package takeover_test

import (
	"flag"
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

var workItems = flag.Int("work.items", 16, "how many items each map and queue runs while its daemon is being killed")

// Each item notes its input in $RAN, which is outside the mount, and copies it to out/.
var workloads = map[string]string{
	"queue": `q=$(dsfs work new -j 3 --category c --owner $$); dsfs work category c --max-workers 2 >/dev/null
		for f in in/*; do
			dsfs work queue $q --shr $f --old out/${f#in/} -- sh -c 'echo $1 >>$RAN; cat $1 >out/${1#in/}' sh $f
			grep -q state .ctl/work/$q/status; cat .ctl/work/$q/items.json >/dev/null
		done
		dsfs work sync $q`,
	"map":   `for again in 1 2; do dsfs map -j 3 --resume --out 'out/{/}' in/* -- sh -c "$ITEM"; done`,
	"split": `dsfs map -j 2 --split 1K --resume --out 'out/{/}' in/* -- sh -c "$ITEM"`,
	"share": `run() { dsfs map -j 2 --share s --out 'out/{/}' in/* -- sh -c "$ITEM"; }; run & run; wait $!`,
	"watch": `mv in held; mkdir in; dsfs map -j 2 --watch --out 'out/{/}' 'in/*' -- sh -c "$ITEM" &
		n=$(ls held | wc -l); for f in held/*; do mv $f in/; done
		until [ $(ls out | wc -l) = $n ]; do kill -0 $!; sleep 0.05; done; kill $!; wait $! || true`,
}

func TestEachItemRunsOnceThroughKillsAndUpgrades(t *testing.T) {
	t.Parallel()
	for name, script := range workloads {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, ran := rig.New(t), rig.TempDir(t)+"/ran"
			m.Sh(`mkdir in out; for i in $(seq $1); do echo $i >in/$i; done`, strconv.Itoa(*workItems)).OK()
			want := strings.Fields(m.Sh(`echo in/*`).OK())
			work := m.Env("RAN="+ran, `ITEM=echo $DSFS_INPUT >>$RAN; sleep 0.02; cat`).StartSh("set -e\n" + script)
			random := rand.New(rand.NewPCG(3, 4))
			for round := 1; work.Running(); round++ {
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
				if round%4 == 0 {
					m.Upgrade()
				} else {
					m.Crash()
				}
			}
			assert.Empty(t, work.Wait().OK())
			t.Log("takeovers:", m.Takeovers())
			got, err := os.ReadFile(ran)
			require.NoError(t, err)
			assert.ElementsMatch(t, want, strings.Fields(string(got)))
			m.Run("diff", "-r", "in", "out").OK()
			m.AwaitIdle()
		})
	}
}
