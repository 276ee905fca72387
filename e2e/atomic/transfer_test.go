package atomic_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"dsfs/e2e/internal/rig"
)

var transferTime = flag.Duration("atomic.duration", 2*time.Second, "how long the transfer jobs run")

const (
	movers = 8
	// transfer moves an amount from $1 to $2. If $4 is set, it dies half way.
	transfer = `read -r from <$1; read -r to <$2; echo $((from - $3)) >$1
		[[ -z $4 ]] || kill -9 $4; echo $((to + $3)) >new$$; mv new$$ $2`
	audit = `sum=0; for f in a{0..9}; do read -r n <$f; sum=$((sum + n)); done; echo $sum *`
	sound = "1000 a0 a1 a2 a3 a4 a5 a6 a7 a8 a9\n"
)

// Each retry declares more, so the retries that are given here are enough for any job.
func TestTransfersKeepTheTotalAndNoJobStarves(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("deadlock broken")
	m.Sh(`for f in a{0..9}; do echo 100 >$f; done`).OK()
	end := time.Now().Add(*transferTime)
	rig.Together(t, movers+1, func(i int) error {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		for done := 0; done < 3 || time.Now().Before(end); {
			if i == movers {
				if r := m.Run(atomically(audit, "--retries", "10")...); r.Status != 0 || r.Stdout != sound {
					return fmt.Errorf("the auditor: %v", r)
				}
				done++
				continue
			}
			accounts, victim := random.Perm(10), []string{"", "", "", "", "$$", "$PPID"}[random.IntN(6)]
			script := fmt.Sprintf("set -- a%d a%d %d %s\n%s", accounts[0], accounts[1], random.IntN(50), victim, transfer)
			r := m.Run(atomically(script, "--retries", "4")...)
			if victim == "" && r.Status != 0 || victim != "" && r.Status != 137 {
				return fmt.Errorf("mover %d: %v", i, r)
			} else if victim == "" {
				done++
			}
		}
		return nil
	})
	m.AwaitIdle()
	if got := m.Sh(audit).OK(); got != sound {
		t.Fatalf("at the end: %s", got)
	}
}
