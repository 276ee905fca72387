package whole_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// Package verdict tests the rules. These show that they get their evidence from real programs.

func TestHowAWriterEndsDecides(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add whole '*.csv'; dsfs rule add upload '*.up'`).OK()
	// Python reads this from the mount, and lists the mount, in order to print the exception.
	m.Write("fails.py", "import sys\nwith open(sys.argv[1], 'w') as f:\n    f.write('new')\n    raise OSError\n")
	python := func(program string) string {
		return `python3 -ISc 'import ctypes, os, sys, threading, time
f = open(sys.argv[1], "w+"); f.write("new\n"); f.flush()
` + program + `' $1`
	}
	const fresh = "new\n"
	for _, c := range []struct{ script, whole, upload string }{
		{`echo new >$1`, fresh, fresh},
		{`sh -c 'echo new' >$1`, fresh, fresh},
		{`sh -c 'echo new; exit 3' >$1`, absent, absent},
		{`sh -c 'echo new; kill -TERM $$' >$1`, absent, absent},
		{`sort missing >$1`, absent, absent},
		{`dash -c 'sort missing >$1; :' - $1`, absent, absent},
		{`dash -c 'grep absent /dev/null >$1; exit' - $1`, "", ""},
		{`{ sh -c 'echo new; exit 3' || echo handled; } >$1`, "new\nhandled\n", "new\nhandled\n"},
		{`python3 -S fails.py $1`, absent, absent},
		{python(`f.close(); open("fails.txt", "w"); sys.exit(1)`), fresh, fresh},
		{python(`os.fsync(f); f.close(); os.kill(os.getpid(), 9)`), fresh, fresh},
		{python(`threading.Thread(target=time.sleep, args=(60,)).start(); os._exit(0)`), fresh, absent},
		{python(`threading.Thread(target=os._exit, args=(4,)).start(); time.sleep(60)`), absent, absent},
		{python(`ctypes.CDLL(None).mmap(None, 4, 3, 1, f.fileno(), 0); f.close(); open("fails.txt", "w"); os.kill(os.getpid(), 9)`), absent, absent},
	} {
		for name, want := range map[string]string{"f.csv": c.whole, "f.up": c.upload} {
			// The next command of a script must find the result, whichever call it uses.
			seen := m.Sh(`rm -f $1; `+c.script+` || :; ls | grep -cx $1 || :; if [ -e $1 ]; then echo yes; fi`, name).Stdout
			assert.Equal(t, map[bool]string{true: "0\n", false: "1\nyes\n"}[want == absent], seen, "%s on %s", c.script, name)
			assert.Equal(t, want, content(m, name), "%s on %s", c.script, name)
		}
	}
}

func TestProgramThatRemovesItsTargetFirstMakesOneWrite(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add whole '*.csv'; head -c 1M /dev/zero >f.csv; tar cf f.tar f.csv`).OK()
	for _, script := range []string{
		`head -c 100K f.tar | tar x`,
		`ulimit -c 0 -f 100; install -m 644 f.tar f.csv`,
	} {
		m.Write("f.csv", "old")
		assert.NotZero(t, m.Sh(script).Status, script)
		assert.Equal(t, "old", content(m, "f.csv"), script)
	}
}

func TestWriterThatLivesOnDoesNotKeepItsFile(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add whole '*.csv'`).OK()
	writer := pausedWriter(m.Shell, `echo new >f.csv`, "exit 1")
	assert.Equal(t, "new\n", content(m, "f.csv"))
	writer.Proceed()
	writer.Wait().Exits(1)
	assert.Equal(t, "new\n", content(m, "f.csv"))
}

// These are the cases of the manual's table of unwanted verdicts, each with its remedy.
func TestRemediesForUnwantedVerdicts(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add whole '*.csv'`).OK()
	const movesOn = `sh -c 'echo half >f.csv; : >other; exit 1'`
	for script, want := range map[string]string{
		`{ echo half; exit 1; } | cat >f.csv`:                       "half\n",
		`bash -o pipefail -c '{ echo half; exit 1; } | cat' >f.csv`: "old\n",

		`{ seq 1; exit 1; } >f.csv`: "1\n",
		`(seq 1; exit 1) >f.csv`:    "old\n",

		`(for i in 1 2; do echo $i >>f.csv; done; kill -9 $BASHPID)`: "old\n1\n",
		`(for i in 1 2; do echo $i; kill -9 $BASHPID; done >>f.csv)`: "old\n",

		movesOn: "half\n",
		`dsfs run --dd OUT:old,keep,restore=f.csv -- ` + movesOn: "old\n",

		`echo short >f.csv; dsfs undo f.csv`: "old\n",

		`echo failed >f.csv; exit 1`:             "old\n",
		`echo failed >f.csv; sync f.csv; exit 1`: "failed\n",
	} {
		m.Write("f.csv", "old\n")
		m.Sh(script)
		assert.Equal(t, want, content(m, "f.csv"), script)
	}
}

func TestUploadThatWasUndoneCannotBeAddedTo(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add upload '*.up'; echo old >f.up`).OK()
	pausedWriter(m.Shell, `exec 9>>f.up; echo half >&9`, ":").Kill()
	m.Sh(`echo more >>f.up`).OK() // an append that was undone leaves a true prefix

	writer := pausedWriter(m.Shell, `exec 9>f.up; echo half >&9`, ":")
	m.KillDaemon()
	writer.Kill()
	m.Remount()
	m.Sh(`echo rest >>f.up`).Exits(1, ownerDied)
	assert.Equal(t, "old\nmore\nrest\n", m.Sh(`touch f.up; echo rest >>f.up; cat f.up`).OK())
}
