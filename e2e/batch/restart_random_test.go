package batch

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

var restartRounds = flag.Int("restart.rounds", 4, "how many seeds TestAJobThatFailsAtRandomEndsAsOneCleanRunDoes tries")

// fiveSteps has a step of each kind: one that creates, appends, updates in place, adds a
// generation, and rewrites. $1 is the day. $FAIL names the point at which it dies, in the way of $HOW.
const fiveSteps = `
at='at() { [ "$FAIL" != $1 ] || case $HOW in exit) exit 8;; step) kill -9 $$;; job) kill -9 $JOB $PPID $$;; esac; };'
step() { name=$1 script=$2; shift 2; dsfs run --name $name "$@" -- sh -ec "JOB=\$(cat $PIDFILE); $at $script"; }
JOB=$$; echo $JOB >$PIDFILE
eval "$at"
step EXTRACT "echo $1 >extract; at 0; cat in >>extract; at 1" --shr in --dd O:new=extract
at 2
step LOG 'echo begin >$DD_L; at 3; cat extract >$DD_L; at 4' --shr extract --dd L:mod=log
step POST 'at 5; cat ledger extract >ledger.new; mv ledger.new ledger; at 6' --shr extract --old ledger
at 7
step SAVE 'cat $DD_I >$DD_O; at 8; tail -n 2 ledger >>$DD_O; at 9' --shr ledger --dd 'I:shr=g(0)' --dd 'O:new=g(+1)'
step PRINT 'cksum <$DD_I >report; at 10; cksum <ledger >>report; at 11' --shr ledger --dd 'I:shr=g(+1)' --old report
at 12`

const failurePoints = 13

// A trial is one directory in which the job runs, with what an operator knows of it.
type trial struct {
	rig.Shell
	t         *testing.T
	name, day string
	// opening is what ledger and log held before the job, which the operator can put back.
	opening string
}

func newTrial(t *testing.T, m *rig.Mount, name, opening string) *trial {
	t.Helper()
	m.Write(name+"/ledger", opening)
	m.Write(name+"/log", opening)
	sh := m.In(m.Path(name)).Env("PIDFILE=" + rig.TempDir(t) + "/pid")
	sh.Sh(`echo 100 >in; echo stale >report; dsfs alloc g --gdg --limit 3; dsfs run --dd 'O:new=g(+1)' -- sh -c 'echo first >$DD_O'`).OK()
	return &trial{Shell: sh, t: t, name: name, day: "monday", opening: opening}
}

func (r *trial) run(env []string, flags ...string) rig.Result {
	return r.Env(env...).Run(append(job(fiveSteps, append(flags, "--name", r.name)...), "sh", r.day)...)
}

func (r *trial) result() string {
	return r.Sh(`tail -v extract report g/*; cksum ledger log`).OK()
}

// disturb changes something between two runs.
func (r *trial) disturb(random *rand.Rand) {
	script := []string{
		":", ":", "touch -c in extract ledger log report", "rm -f extract", "rm -f report", "echo junk >report",
		`cp -p in was; echo $((100 + RANDOM % 900)) >in; touch -r was in`, "[ ! -e extract ] || echo junk >>extract",
		"echo junk >>ledger", "echo junk >>log", "day",
	}[random.IntN(11)]
	r.t.Log("disturbed by", script)
	if script == "day" {
		r.day += "+"
		return
	}
	r.Sh(fmt.Sprintf("RANDOM=%d; %s", random.IntN(1000), script)).OK()
}

var (
	restartAt  = regexp.MustCompile(`--restart-at (\w+)`)
	conflictOn = regexp.MustCompile(`(?m)^  step \w+ (?:appended to|created|changed|may have changed|removed) ([\w/]+)`)
)

// restart runs the job again. If that is refused, it does what the message says: it
// puts back the datasets that are named, and restarts at the step that is.
func (r *trial) restart(env []string) (result rig.Result, refused bool) {
	result = r.run(env, "--restart")
	if result.Status != 125 {
		return result, false
	}
	r.t.Log(result.Stderr)
	at := restartAt.FindStringSubmatch(result.Stderr)
	require.NotNil(r.t, at, "a refusal has a remedy")
	for _, conflict := range conflictOn.FindAllStringSubmatch(result.Stderr, -1) {
		if name := strings.TrimPrefix(conflict[1], r.name+"/"); name == "ledger" || name == "log" {
			r.Input(r.opening).Sh(`cat >$1`, name).OK()
		} else {
			r.Run("rm", "-f", name).OK()
		}
	}
	return r.run(env, "--restart-at", at[1]), true
}

func TestAJobThatFailsAtRandomEndsAsOneCleanRunDoes(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	refusals := 0
	for seed := range *restartRounds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m, random := m.For(t), rand.New(rand.NewPCG(24, uint64(seed)))
			opening := strings.Repeat("opening\n", []int{1, 20_000}[random.IntN(2)])
			r := newTrial(t, m, fmt.Sprint("trial", seed), opening)
			for range 1 + random.IntN(3) {
				env := []string{fmt.Sprint("FAIL=", random.IntN(failurePoints)), "HOW=" + []string{"exit", "step", "job"}[random.IntN(3)]}
				t.Log(env)
				result, refused := r.restart(env)
				if refused {
					refusals++
				}
				if result.Status == 0 { // the point was in a step that it skipped
					r.compareWithACleanRun(m)
					return
				}
				require.NotEqual(t, 125, result.Status, result.Stderr)
				m.AwaitIdle()
				r.disturb(random)
			}
			result, refused := r.restart(nil)
			if refused {
				refusals++
			}
			result.Exits(0)
			r.compareWithACleanRun(m)
		})
	}
	t.Logf("%d restarts were refused", refusals)
}

// compareWithACleanRun runs the job once, on the last day and input, in another directory.
func (r *trial) compareWithACleanRun(m *rig.Mount) {
	clean := newTrial(r.t, m, r.name+"-clean", r.opening)
	clean.day = r.day
	m.Write(clean.name+"/in", m.Read(r.name+"/in"))
	// Junk that was added before the job reached a dataset is a part of what it started with.
	for _, name := range []string{"ledger", "log"} {
		rest := strings.TrimPrefix(m.Read(r.name+"/"+name), r.opening)
		m.Write(clean.name+"/"+name, r.opening+regexp.MustCompile(`^(junk\n)*`).FindString(rest))
	}
	clean.run(nil).Exits(0)
	require.Equal(r.t, clean.result(), r.result())
}
