package batch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// A night is a job of named steps. Each prints its name as it runs, and the one
// that $FAIL names then fails.
type night struct {
	*rig.Mount
	script string
	flags  []string
}

const stepFunction = `
step() {
	name=$1 script=$2; shift 2
	dsfs run --name $name "$@" -- sh -ec "echo $name; $script; [ $name != \"\$FAIL\" ]"
}
`

func (n night) argv(more ...string) []string {
	return job(stepFunction+n.script, append(append([]string{"--name", "NIGHT"}, n.flags...), more...)...)
}

func (n night) fail(step string, more ...string) string {
	status := 1
	if step == "refused" {
		status = 125
	}
	return steps(n.Env("FAIL=" + step).Run(n.argv(more...)...).Exits(status))
}

func (n night) restart() rig.Result { return n.Run(n.argv("--restart")...).Exits(0) }

func steps(r rig.Result) string { return strings.Join(strings.Fields(r.Stdout), " ") }

const threeSteps = `
	step A 'cat in >$DD_O' --shr in --dd O:new=a
	step B 'echo posted >>master' --shr a --old master
	step C 'echo printed >>master' --dd M:old,keep,restore=master`

func newNight(t *testing.T, script string, flags ...string) night {
	t.Helper()
	m := rig.New(t)
	m.Sh(`echo input >in; : >master; dsfs alloc g --gdg --limit 9`).OK()
	return night{m, script, flags}
}

func TestRestartGoesOnFromTheFailedStep(t *testing.T) {
	t.Parallel()
	n := newNight(t, threeSteps)
	n.Run("dsfs", "run", "--restart", "--", "true").Exits(125, "--name")
	assert.Equal(t, "A B", n.fail("B", "--restart"), "with no failed run it is a plain run")
	n.Write("master", "")
	assert.Equal(t, "B C", n.fail("C", "--restart"))
	n.Unmount()
	n.Remount()
	assert.Equal(t, "C", steps(n.restart().Exits(0, "step A is skipped", "step B is skipped")))
	assert.Equal(t, "posted\nprinted\n", n.Read("master"))

	n.Run("rm", "a").OK()
	assert.Equal(t, "A B C", steps(n.restart()), "a normal end leaves nothing to restart")
}

func TestRestartRepeatsWhatNoLongerStands(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags        []string
		change, want string
	}{
		"an input has changed":        {change: "echo more >>in", want: "A B C"},
		"an output is gone":           {change: "rm a", want: "A B C"},
		"a later dataset has changed": {change: ": >master", want: "B C"},
		"the job restored it":         {flags: []string{"--dd", "M:old,keep,restore=master"}, change: ":", want: "B C"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNight(t, threeSteps, c.flags...)
			n.fail("C")
			n.Sh(c.change).OK()
			assert.Equal(t, c.want, steps(n.restart().Exits(0, "step "+c.want[:1]+" runs again")))
			assert.Equal(t, n.Read("in"), n.Read("a"))
			assert.Equal(t, "posted\nprinted\n", n.Read("master"))
		})
	}
}

func TestWhatARestartTakesBackIsKept(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A 'echo appended >>$DD_L' --dd L:mod=in`)
	n.fail("A")
	n.restart().Exits(0, "added to in", "taken back")
	assert.Equal(t, "input\nappended\n", n.Read("in"))
	assert.Equal(t, "appended\n", n.Sh("cat .ctl/versions/in/*").OK())
}

// Each job posts to in, and fails after that.
func TestRestartNeverPostsTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		flags  []string
		// between runs before the restart. If that is refused, remedy is what it offers.
		between, remedy string
	}{
		"a failed step's own update":                    {script: `step B 'echo posted >>in' --old in`, remedy: "B"},
		"a dataset of the job":                          {script: `step B 'echo posted >>in'`, flags: []string{"--old", "in"}, remedy: "B"},
		"in a directory of the job":                     {script: `step B 'echo posted >>in'`, flags: []string{"--old", "."}, remedy: "B"},
		"in a directory of the step":                    {script: `step B 'echo posted >>in' --old .`, remedy: "B"},
		"a mod dataset of the job":                      {script: `step B 'echo posted >in'`, flags: []string{"--dd", "L:mod=in"}},
		"standard output, to a mod dataset of the job":  {script: `step B 'echo posted' >>in`, flags: []string{"--dd", "L:mod=in"}},
		"standard output, to an old dataset of the job": {script: `step B 'echo posted' >>in`, flags: []string{"--old", "in"}, remedy: "B"},
		"a step with no name":                           {script: `dsfs run --old in -- sh -c 'echo posted >>in'; step B :`},
		"steps in a job with no name":                   {script: `dsfs run --old in -- sh -ec "$STEP"'step A "echo posted >>in" --old in; step B :'`},
		"steps in a step":                               {script: `step Z : --shr in; dsfs run --name SUB -- sh -ec "$STEP"'step A "echo posted >>in" --old in; step B :'`},
		"a script that ignores errors":                  {script: `step A 'echo posted >>in' --old in || :; step B :`, between: "echo entry >>in", remedy: "A"},
		"a step after one that failed":                  {script: `step B : || bad=1; step A 'echo posted >>in' --old in; [ -z "$bad" ]`, remedy: "A"},
		"a change to a step's own step":                 {script: `dsfs run --name SUB -- sh -ec "$STEP"'step A "echo posted >>in" --old in; step B :'`, between: "echo entry >>in", remedy: "A"},
		"a ledger that was touched":                     {script: `step A 'echo posted >>in' --old in; step B :`, between: "touch in; chmod 600 in"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNight(t, c.script, c.flags...)
			n.Shell = n.Env("STEP=" + stepFunction)
			n.fail("B")
			n.Sh(c.between).OK()
			if c.remedy == "" {
				n.restart()
			} else {
				assert.Empty(t, n.Run(n.argv("--restart")...).Exits(125, "--restart-after "+c.remedy).Stdout)
				n.Run(n.argv("--restart-after", c.remedy)...).Exits(0)
			}
			assert.Equal(t, 1, strings.Count(n.Read("in"), "posted"))
		})
	}
}

func TestRestartKnowsWhetherAStepsAppendedOutputIsStillThere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, want string }{
		"the script starts it afresh": {`echo header >out; step A : >>out; step B :`, "header\nA\n"},
		"the script adds to it":       {`step A : >>out; echo note >>out; step B :`, "A\nnote\nnote\n"},
		"a later step moves it":       {`step A : >>part; step M 'cat part >>out; rm part'; step B :`, "A\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNight(t, c.script)
			n.fail("B")
			assert.Equal(t, "B", steps(n.restart()))
			assert.Equal(t, c.want, n.Read("out"))
		})
	}
}

func TestALogInADirectoryOfTheJobOnlyBringsAWarning(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A : >>in; step B : >>in`, "--old", ".")
	n.fail("B")
	assert.Contains(t, n.restart().Stderr, "what step B added to in in the failed run stays")
	assert.Equal(t, "input\nA\nB\nB\n", n.Read("in"))
}

func TestARunThatWasNotAtomicIsNotRestartedAsOne(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A 'echo posted >>master' --dd M:mod=master; step B :`)
	n.fail("B")
	n.Run(n.argv("--restart", "--atomic")...).Exits(125, "without --atomic")
	n.Run(append([]string{"dsfs", "run", "--atomic", "--"}, n.argv("--restart")...)...).Exits(125, "without --atomic")
	assert.Equal(t, "B", steps(n.restart()))
	assert.Equal(t, "posted\n", n.Read("master"))
}

// Each job's first step copies the day, which reaches it in some way, to out.
func TestRestartNeverPassesOffAnotherDaysResult(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"an argument":      `step A "echo $(cat day) >out" --old out`,
		"a variable":       `export DAY=$(cat day); step A 'echo $DAY >out' --old out`,
		"a script":         `echo "echo $(cat day) >out" >s; dsfs run --name A --old out -- sh s`,
		"in-stream data":   `step A 'cat $DD_IN >out' --dd IN:instream --dcb IN:text --old out <day`,
		"a parameter file": `cat day >parm; step A 'cat parm >out' --shr parm --old out`,
		"a new variable":   `grep -q monday day || export DAY=friday; step A 'echo ${DAY-monday} >out' --old out`,
		"a directory":      `mkdir -p $(cat day); cd $(cat day); step A 'basename "$PWD" >../out' --old ../out`,
		"standard input":   `cp day $(cat day); step A 'cat >out' --old out <$(cat day)`,
		"standard output":  `dsfs run --name A -- cat day >out`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNight(t, script+"; step B :")
			for _, day := range []string{"monday\n", "friday\n"} {
				n.Write("day", day)
				n.fail("B", "--restart")
				assert.Equal(t, day, n.Read("out"))
			}
		})
	}
}

func TestAnotherUserCannotRestartAJobIntoPostingTwice(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh(`echo opening | tee ledger other; chmod 666 ledger other`).OK()
	post := func(name string) []string {
		return night{script: "step A 'echo posted >>" + name + "' --old " + name + "; step B :"}.argv("--restart")
	}
	m.As(rig.Alice).Env("FAIL=B").Run(post("ledger")...).Exits(1)
	for _, colleague := range []rig.Shell{m.Shell, m.As(rig.Bob), m.Shell} {
		colleague.Run(post("ledger")...).Exits(125, fmt.Sprintf("sudo -u '#%d'", rig.Alice))
	}
	assert.Equal(t, "A B", steps(m.As(rig.Bob).Run(post("other")...).Exits(0)), "his own job of that name")
	assert.Equal(t, "B", steps(m.As(rig.Alice).Run(post("ledger")...).Exits(0)))
	assert.Equal(t, "opening\nposted\n", m.Read("ledger"))
}

func TestRestartKnowsWhatAStepDidThroughItsJobsDDs(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A 'echo kept >>$DD_LOG'; step B 'echo work >$DD_TEMP'; step C 'cat $DD_TEMP'`,
		"--dd", "LOG:new,keep,keep=log", "--dd", "TEMP:mod,delete,restore=temp")
	n.Write("temp", "")
	n.fail("C")
	assert.Equal(t, "B C work", steps(n.restart()))
	assert.Equal(t, "kept\n", n.Read("log"))
}

func TestRestartKeepsAChangedDatasetThatAStepWouldCreate(t *testing.T) {
	t.Parallel()
	n := newNight(t, threeSteps)
	n.fail("C")
	n.Write("a", "someone's edit")
	n.Run(n.argv("--restart")...).Exits(125, "step A created a", "--restart-at A")
	assert.Equal(t, "someone's edit", n.Read("a"))
	n.Run(n.argv("--restart-at", "Z")...).Exits(125, "no step called Z", "A, B, C")
	n.Run("rm", "a").OK()
	assert.Equal(t, "A B C", steps(n.Run(n.argv("--restart-at", "A")...).Exits(0)))
}

func TestARestartThatFailsEarlyForgetsNothing(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]string{"between steps": "between", "by a refusal": "refused"} {
		t.Run(name, func(t *testing.T) {
			n := newNight(t, `step A 'echo a >>$DD_L' --dd L:mod=master
				[ "$FAIL" != between ]; [ "$FAIL" != refused ] || mv in gone
				step B 'echo b >>$DD_L' --dd L:mod=master --dd I:shr=in`)
			assert.Equal(t, "A B", n.fail("B"))
			assert.Empty(t, n.fail(failure, "--restart"))
			n.Write("in", "")
			assert.Equal(t, "B", steps(n.restart()))
			assert.Equal(t, "a\nb\n", n.Read("master"))
		})
	}
}

func TestASkippedStepHasItsRecordedStatus(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A 'exit 4' --ok-rc 0,4 || echo $?; step B :`)
	assert.Equal(t, "A 4 B", n.fail("B"))
	assert.Equal(t, "4 B", steps(n.restart()))
}

func TestAPlainRunReplacesTheFailedOne(t *testing.T) {
	t.Parallel()
	n := newNight(t, `[ "$FAIL" != early ]; step A :; step B :`)
	n.fail("B")
	n.fail("early")
	assert.Equal(t, "A B", steps(n.restart()))
}

func TestRestartOfStepsInAStep(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A :; dsfs run --name SUB -- sh -ec "$STEP"'step B :; step C :'; step D :`)
	n.Shell = n.Env("STEP=" + stepFunction)
	n.fail("C")
	assert.Equal(t, "C D", steps(n.restart()))
}

func TestRestartKeepsTheMeaningOfGenerations(t *testing.T) {
	t.Parallel()
	const script = `
		step A 'echo tonight >$DD_O' --dd 'O:new=g(+1)'
		step B 'basename $DD_I' --dd "I:shr=g($1)"`
	add := job(":", "--dd", "O:new=g(+1)")
	for name, c := range map[string]struct {
		flags            []string
		read, fail, want string
	}{
		"the job's own":        {[]string{"--old", "g(+1)"}, "+1", "B", "B G0002V00"},
		"a step's":             {nil, "+1", "B", "B G0002V00"},
		"a step's input":       {nil, "0", "B", "B G0001V00"},
		"an input":             {[]string{"--old", "g(+1)"}, "0", "A", "A B G0001V00"},
		"taken by another job": {[]string{"--old", "g(+1)"}, "+1", "A", "A B G0003V00"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNight(t, "set -- "+c.read+script, c.flags...)
			n.Run(add...).OK()
			n.fail(c.fail)
			n.Run(add...).OK()
			assert.Equal(t, c.want, steps(n.restart()))
		})
	}
}

func TestRestartAfterACrash(t *testing.T) {
	t.Parallel()
	n := newNight(t, `
		step A 'echo A >>log' --dd L:mod=log
		step B 'echo B >>log; [ -z "$HANG" ] || { echo held; exec cat; }' --dd L:mod=log`)
	n.AllowLog("unfinished job")
	p := n.Env("HANG=1").Start(n.argv()...)
	p.AwaitOutput("held")
	n.KillDaemon()
	p.Wait().Exits(125)
	n.Remount()
	assert.Equal(t, "B", steps(n.restart()))
	assert.Equal(t, "A\nB\n", n.Read("log"))
}

func TestARestartWaitsForAnyRunOfItsJob(t *testing.T) {
	t.Parallel()
	for _, first := range [][]string{nil, {"--restart"}} {
		n := newNight(t, `step A :; step B '[ -z "$HANG" ] || { echo held; cat; }'`)
		p := n.Env("HANG=1", "FAIL=B").Start(n.argv(first...)...)
		p.AwaitOutput("held")
		n.AwaitHolders("0:NIGHT", 1)
		n.Run(n.argv("--restart", "--nowait")...).Exits(75, "RESTART")
		second := n.Queue(n.argv("--restart")...)
		require.NoError(t, p.Stdin.Close())
		p.Wait().Exits(1)
		assert.Equal(t, "B", steps(second.Wait().Exits(0)))
	}
}

func TestADamagedRecordSkipsNothingInSilence(t *testing.T) {
	t.Parallel()
	n := newNight(t, `step A :; step B :`)
	n.fail("B")
	n.Sh(`truncate -s 9 "$1"/*`, filepath.Join(n.Backing, ".dsfs/restart/0")).OK()
	n.Run(n.argv("--restart")...).Exits(125, "leave out --restart")
	assert.Equal(t, "A B", steps(n.Run(n.argv()...).Exits(0)))
}

func TestTheNightlyExampleRestarts(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Run(example("setup.sh")).OK()
	// A missing dataset fails the last step, after the posting.
	m.Run("mv", "balances.csv", "aside").OK()
	m.Run(example("nightly.sh")).Exits(125, "DD CSV")
	m.Run("mv", "aside", "balances.csv").OK()
	m.Run(example("nightly.sh"), "--restart").Exits(0, "step POST is skipped")

	m.Sh("echo 99999999+00000000100 >>transactions").OK()
	m.Run(example("nightly.sh")).Exits(8, "master was restored")
	m.Sh("sed -i /^99999999/d transactions").OK()
	m.Run(example("nightly.sh"), "--restart").Exits(0, "step COLLECT is skipped", "step SORT runs again")

	master, _, csv := nightly(2)
	same(t, master, m.Read("master"), "the master")
	same(t, csv, m.Read("balances.csv"), "the balances")
	assert.Equal(t, []string{"G0001V00", "G0002V00"}, list(t, m.Path("reports")))
}

// A restart that began in mid-restore would take the dataset for changed, and repeat LOAD.
func TestAKilledJobReturnsOnlyOnceItsStepIsUndone(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`head -c 16M /dev/zero >f; ln f link`).OK() // with a link, the restore must copy
	const steps = `dsfs run --name LOAD --old f -- sh -c 'echo loaded >>f'
		dsfs run --name POST --dd F:old,keep,restore=f -- sh -c "test -e ready || { echo bad >f; kill -9 $$; sleep 600; }"; :`
	m.Run(job(steps, "--name", "NIGHT")...).Exits(137)
	info, err := os.Stat(filepath.Join(m.Backing, "f"))
	require.NoError(t, err)
	assert.EqualValues(t, 16<<20+len("loaded\n"), info.Size())
	m.Write("ready", "")
	m.Run(job(steps, "--name", "NIGHT", "--restart")...).Exits(0, "step LOAD is skipped")
}

func TestARunThatTheLastReleaseRecordedIsRestarted(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir in; echo 100 | tee in/a extract; printf 'opening\n100\nposted\n' >ledger; touch -d @1600000000 in/a extract mended
		install -D -m 600 "$1" "$2"/.dsfs/restart/0/ff7671d4e347971477d14225838df851`, rig.Source("e2e/batch/testdata/old-restart.json"), m.Backing).OK()
	run := func(flags ...string) rig.Result {
		return m.Run(slices.Concat([]string{"dsfs", "run", "--name", "NIGHT"}, flags, []string{"--", "sh", rig.Source("e2e/batch/testdata/old-restart.sh")})...)
	}
	// That record does not show whether anyone else has appended since.
	run("--restart").Exits(125, "step EXTRACT is skipped", "step LOAD is skipped", "POST appended to ledger from byte 12 on", "--restart-at POST")
	m.Run("truncate", "-s", "12", "ledger").OK()
	run("--restart-at", "POST").Exits(0, "step LOAD is skipped")
	assert.Equal(t, "opening\n100\nposted\n", m.Read("ledger"))
}
