package jobs_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestCronScriptsLoseNoUpdateUnderAJob(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "0\n")
		const script = `for i in {1..20}; do dsfs run --old f -- sh -c 'n=$(cat f); echo $((n+1)) >f'; done`
		for _, p := range []*rig.Process{m.StartSh(script), m.StartSh(script)} {
			p.Wait().OK()
		}
		assert.Equal(t, "40\n", m.Read("f"))
	})
}

func TestDaemonLeftBehindDoesNotKeepTheHolds(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("mkfifo", "go").OK()
		starter := m.Start(job("--old f", `setsid bash -c 'read -r <go; echo late >f' & echo $!`)...)
		starter.Wait().OK()
		assert.Empty(t, m.Locks())
		assert.True(t, rig.Alive(printedPID(t, starter)))

		// It is an outsider now.
		next := m.HoldJob("--old", "f")
		m.Sh(`echo >go`).OK()
		assert.Equal(t, printedPID(t, starter), m.AwaitWaiters("f", 1)[0].PID)
		next.Release()
	})
}

func TestJobQueuesForAllItsDatasetsInOneStep(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.Hold(rig.OLD, "b")
	waiter := m.Job("--name", "NIGHTLY", "--old", "a", "--shr", "b", "--shr", "a", "--old", "./a")
	first := m.AwaitWaiting(waiter)
	m.AwaitHolders("a", 0)
	// It has its place in the queue for a, though nobody holds that.
	later := m.QueueSh(`: >a`)
	holder.Release()
	waiter.AwaitOutput("held")
	for name, mode := range map[string]string{"a": rig.OLD, "b": rig.SHR} {
		row := m.AwaitHolders(name, 1)[0]
		assert.Equal(t, []string{first.Token, mode, "NIGHTLY"}, []string{row.Token, row.Mode, row.Job})
		assert.Contains(t, row.Command, "echo held")
	}
	assert.NoFileExists(t, m.Path("a"), "a hold creates nothing")
	waiter.Release()
	later.Wait().OK()
}

func TestRefusedJobHoldsNothingAndNamesTheHolder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.HoldJob("--name", "BACKUP", "--shr", "ledger")
	for flags, least := range map[string]time.Duration{"--nowait": 0, "--timeout 0.2": 200 * time.Millisecond, "--timeout 50ms": 50 * time.Millisecond} {
		start := time.Now()
		m.Run(job(flags+" --old free --old ledger", ": >ran")...).Exits(75, "ledger", "BACKUP", strconv.Itoa(holder.PID))
		assert.GreaterOrEqual(t, time.Since(start), least)
		assert.Len(t, m.Locks(), 1)
	}
	assert.NoFileExists(t, m.Path("ran"))
	m.Run(job("--nowait --shr ledger", ":")...).OK()
}

func TestNowaitAndTimeoutGovernOpensInsideTheJob(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		m.Hold(rig.OLD, "busy")
		for _, flags := range []string{"--nowait", "--timeout 0.1"} {
			for _, script := range []string{`cat busy`, `rm busy`, `dsfs run --old g -- cat busy`} {
				m.Run(job(flags+" --old f", script)...).Exits(1, eagain)
			}
		}
	})
}

func TestLongWaitTellsTheTerminal(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	holder := m.Hold(rig.OLD, "ledger")
	waiter := m.Start("script", "-qec", "dsfs run --old ledger -- echo ran", "/dev/null")
	waiter.AwaitOutput(strconv.Itoa(holder.PID))
	assert.Contains(t, waiter.Stdout(), "ledger")
	holder.Release()
	assert.Contains(t, waiter.Wait().OK(), "ran")
}

func TestDescendantsAreInsideAndQueueAmongThemselves(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`mkfifo go done; : >f`).OK()
		// The second writer is an orphan, in a new session, with no environment.
		p := held(m.Shell, job("--old f", `
			(setsid env -i sh -c 'read l <go; echo orphan >>f; echo >done' &)
			{ echo held >&2; read -r; echo first; } >>f
			read -r <done`)...)
		outsider := m.QueueSh(`echo outsider >>f`)
		m.Sh(`echo >go`).OK()
		m.AwaitWaiters("f", 2)
		p.Proceed()
		p.Wait().OK()
		outsider.Wait().OK()
		assert.Equal(t, "first\norphan\noutsider\n", m.Read("f"))
	})
}

func TestCopiedEnvironmentDoesNotAdmitAnOutsider(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	p := held(m.Shell, job("--old f", `env -0 >env; echo held; cat`)...)
	outsider := m.Env(strings.Split(strings.TrimSuffix(m.Read("env"), "\x00"), "\x00")...).Start("cat", "f")
	m.AwaitWaiting(outsider)
	p.Release()
	outsider.Wait().OK()
}

func TestHoldOnADirectoryCoversItsTree(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("d/sub/f", "data")
		m.Write("dx/f", "beside")
		reader := m.Hold(rig.SHR, "d/sub/f")
		p := m.Start(job("--old d", `echo held; read -r; printf new >d/sub/f; cp -r d/sub d/copy; mv d/copy d/moved`)...)
		m.AwaitWaiting(p)
		reader.Release()
		p.AwaitOutput("held")
		outsiders := []*rig.Process{m.Queue("cat", "d/sub/f"), m.QueueSh(`: >d/created`), m.Queue(job("--shr d/sub", ":")...), m.Queue(job("--shr .", ":")...)}
		p.Proceed()
		p.Wait().OK()
		assert.Equal(t, "new", outsiders[0].Wait().OK())
		for _, outsider := range outsiders {
			outsider.Wait().OK()
		}

		m.HoldJob("--shr", "d/")
		assert.Equal(t, "new", m.Sh(`cat d/moved/f; : >dx/f`).OK())
		m.Queue("rm", "d/sub/f")
	})
}

func TestRenamingADirectoryWaitsForJobsBeneathIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/f", "")
	p, mover := m.HoldJob("--shr", "d/f"), m.Queue("mv", "d", "e")
	p.Release()
	mover.Wait().OK()
	assert.FileExists(t, m.Path("e/f"))
}

func TestCopyInsideADirectoryPassesAJobThatWaitsForIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/a", "data")
	copier := held(m.Shell, "bash", "-ec", `exec 9<d/a; echo held; read -r; cat <&9 >d/b`)
	p := m.Queue(job("--old d", "cat d/b")...)
	copier.Proceed()
	assert.Equal(t, "data", p.Wait().OK())
}

func TestJobKeepsItsNameThroughReplacement(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "1\n")
		p := held(m.Shell, job("--old f", `sed -i s/1/2/ f; mv f old; echo 3 >f; echo held; read -r; echo 4 >f`)...)
		reader := m.Queue("cat", "f")
		p.Proceed()
		assert.Equal(t, "4\n", reader.Wait().OK())
	})
}

func TestJobsNest(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "0\n")
		outer := held(m.Shell, job("--old f", `echo held; read -r
			for i in 1 2 3 4; do
				dsfs run --old f --old g -- dsfs run --shr f -- sh -c 'n=$(cat f); sleep 0.02; echo $((n+1)) >f' &
			done; wait; echo finished; cat`)...)
		outsider := m.Queue("cat", "f")
		outer.Proceed()
		outer.AwaitOutput("finished")
		m.Run(job("--nowait --old g", ":")...).OK()
		outer.Release()
		assert.Equal(t, "4\n", outsider.Wait().OK())
	})
}

func TestCommandRunsAsItWouldAlone(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/f", "")
	sh := m.In(m.Path("d")).Env("WORD=two words").Input("input\n")
	const probe = `printf '[%s]' "$@"; cat; pwd; echo "$WORD" >&2; ls /proc/$$/fd; ulimit -n; umask; grep -E '^Sig(Blk|Ign)' /proc/self/status`
	observe := func(wrapper ...string) string {
		argv := slices.Concat(wrapper, []string{"bash", "-c", probe, "bash", "--old", "", "$(x) \xff\n"})
		return sh.Sh(`ulimit -Sn 512; trap '' HUP; "$@" 7</dev/null`, argv...).Exits(0, "two words").Stdout
	}
	assert.Equal(t, observe(), observe(dsfs("run --old f --")...))

	for script, status := range map[string]int{"exit 0": 0, "exit 7": 7, "exit 255": 255, "kill -TERM $$": 143, "kill -KILL $$": 137} {
		sh.Run(job("--old f", script)...).Exits(status)
		sh.Run(dsfs("enq Q r -- sh -c", script)...).Exits(status)
	}
	sh.Run(dsfs("run --old f -- no-such-command")...).Exits(127, "no-such-command")
	sh.Run(dsfs("run --old f -- ./f")...).Exits(126, "./f")
}

func TestJobRunsAProgramThatItHolds(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh(`cp /bin/echo program`).OK()
		assert.Equal(t, "ran\n", m.Run(dsfs("run --old . -- ./program ran")...).OK())

		// A job whose program is busy waits like any other, and can be ended.
		m.HoldJob("--old", "program")
		starter := m.Start(dsfs("run --old f -- ./program")...)
		m.AwaitWaiters("program", 1)
		starter.Signal(unix.SIGTERM)
		starter.Wait().Exits(143)
		m.AwaitWaiters("program", 0)
	})
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, sig := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		p := held(m.Shell, dsfs("run --old f -- python3 -ISuc", `import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("held")
print("caught", int(signal.sigwait(signal.valid_signals())))
input()
sys.exit(3)`)...)
		p.Signal(sig)
		p.AwaitOutput("caught " + strconv.Itoa(int(sig)) + "\n")
		m.AwaitHolders("f", 1)
		p.Proceed()
		p.Wait().Exits(3)
	}
}

func TestSignalEndsAWaitingJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Hold(rig.OLD, "f")
	for _, sig := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGKILL} {
		p := m.Queue(job("--old f --old g", ": >ran")...)
		p.Signal(sig)
		p.Wait().Exits(128 + int(sig))
		assert.Len(t, m.Locks(), 1)
	}
	assert.NoFileExists(t, m.Path("ran"))
}

func TestTerminalReachesTheCommand(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("prompt.py", `import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("hello,", open("/dev/tty").readline().strip(), sys.stdin.isatty())
signal.sigwait([signal.SIGINT])
print("interrupted", "twice" if signal.sigtimedwait([signal.SIGINT], 0.3) else "once")`)
	p := m.Start("script", "-qec", "exec dsfs run --old f -- python3 -IS prompt.py", "/dev/null")
	for _, exchange := range [][2]string{{"you\n", "hello, you True"}, {"\x03", "interrupted"}} {
		_, err := p.Stdin.Write([]byte(exchange[0]))
		require.NoError(t, err)
		p.AwaitOutput(exchange[1])
	}
	assert.Contains(t, p.Wait().OK(), "interrupted once")
}

func TestCtrlCStopsTheScriptThatRunsAJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("script", `dsfs run --old f -- sh -c 'echo held; exec sleep 60'; echo went on`)
	p := m.Start("script", "-qec", "exec env --default-signal=INT bash script", "/dev/null")
	p.AwaitOutput("held")
	_, err := p.Stdin.Write([]byte("\x03"))
	require.NoError(t, err)
	assert.NotContains(t, p.Wait().Exits(130).Stdout, "went on")
}

func TestPathsAreTheUsersOwn(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/real", "")
	outside := rig.NewShell(t)
	require.NoError(t, os.Symlink(m.Path("d"), outside.Dir()+"/shortcut"))
	require.NoError(t, os.Symlink("d/real", m.Path("link")))
	const odd = "d/a,b \n'$(x)'%2F\xff"
	for _, c := range []struct{ dir, path, rname string }{
		{"/", m.Path("d/real"), "d/real"},
		{m.Path("d"), "../d/./real", "d/real"},
		{m.Root, "link", "d/real"},
		{outside.Dir(), "shortcut/new/deeper", "d/new/deeper"},
		{m.Root, odd, odd},
		{m.Root, "-dash", "-dash"},
	} {
		p := outside.In(c.dir).HoldJob("--old", c.path)
		m.AwaitHolders(c.rname, 1)
		p.Release()
	}
}
