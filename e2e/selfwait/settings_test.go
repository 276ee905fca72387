package selfwait_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// selfWaiters has a program for each kind of evidence. Each prints "data".
var selfWaiters = map[string][]string{
	"proven": python(`out = open("f", "wb", 0); out.write(b"data"); sys.exit(subprocess.run(["cat", "f"]).returncode)`),
	"private": python(`import tempfile; fd, name = tempfile.mkstemp(dir="."); os.write(fd, b"data")
sys.exit(subprocess.run(["cat", name], timeout=600).returncode)`),
	"probable": python(`threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
out = open("f", "wb", 0); out.write(b"data"); print(open("f").read(), end="")`),
}

func TestAdmissionIsAnEventAMetricAndHistory(t *testing.T) {
	t.Parallel()
	for evidence, argv := range selfWaiters {
		t.Run(evidence, func(t *testing.T) {
			t.Parallel()
			rig.Modes(t, func(t *testing.T, m *rig.Mount) {
				events := m.StartSh(`exec <.ctl/events; echo listening; exec cat`)
				events.AwaitOutput("listening")
				assert.Equal(t, "data", m.Run(argv...).OK())
				events.AwaitOutput(`"self-wait"`)
				assert.Regexp(t, `"event":"self-wait".*"evidence":"`+evidence+`"`, events.Stdout())
				assert.Equal(t, 1, selfWaits(t, m, evidence))
				assert.Equal(t, 1, selfWaits(t, m, ""))
				rig.Eventually(t, "the history", func() bool { return m.Sh(`dsfs history --json | grep self-wait | grep `+evidence).Status == 0 })
			})
		})
	}
}

func TestSelfWaitCanFail(t *testing.T) {
	t.Parallel()
	for evidence, argv := range selfWaiters {
		t.Run(evidence, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t, "--self-wait", "fail")
			m.Run(argv...).Exits(1, "Resource deadlock avoided")
			assert.Contains(t, m.AwaitLog("deadlock broken"), evidence)
			m.Run("dsfs", "set", "--self-wait", "admit").OK()
			assert.Equal(t, "data", m.Run(argv...).OK(), "the remedy that the log gives")
		})
	}
}

func TestSelfWaitCanWaitUntilTheSettingChanges(t *testing.T) {
	t.Parallel()
	for evidence, argv := range selfWaiters {
		t.Run(evidence, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t, "--self-wait", "wait")
			p := m.Start(argv...)
			awaitAnyWaiter(m)
			time.Sleep(chance)
			assert.True(t, p.Running())
			m.Run("dsfs", "set", "--self-wait", "admit").OK()
			assert.Equal(t, "data", p.Wait().OK())
		})
	}
}

func TestUnprivilegedDaemonProvesSelfWaits(t *testing.T) {
	t.Parallel()
	m := rig.Options{UID: rig.Nobody}.Mount(t)
	for _, name := range []string{"script that greps its own tee log", "script with an exit trap"} {
		m.Sh(shellPrograms[name].script).OK()
	}
}

func TestLockFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		const try = `( flock -n 8 && echo ran || echo skipped ) 8>run.lock`
		holder := m.StartSh(`exec 8>run.lock; echo opened; read -r; flock 8; read -r _ || :`)
		holder.AwaitOutput("opened")
		early := m.StartSh(try)
		m.AwaitWaiters("run.lock", 1)
		holder.Proceed()
		assert.Equal(t, "skipped\n", early.Wait().OK(), "it passes once the holder has the flock")

		reader := m.Queue("cat", "run.lock")
		patient := m.StartSh(`exec 8>run.lock; echo opened; flock 8; echo ran`)
		patient.AwaitOutput("opened")
		assert.Equal(t, "skipped\n", m.Sh(try).OK(), "it passes the reader, and the holder that has no flock yet")
		assert.True(t, reader.Running())
		holder.Release()
		assert.Equal(t, "opened\nran\n", patient.Wait().OK())
		reader.Wait().OK()
		assert.Equal(t, "ran\n", m.Sh(try).OK())
	})
}

// The second program has the lock file open while it waits for the lock.
func TestOwnerOfALockMayUseItsFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, lock := range []string{"flock 8", "until flock -n 8; do sleep .05; done"} {
			owner := m.StartSh(`exec 8>run.lock; flock 8; echo locked; read -r; echo pid >run.lock; cat run.lock; rm run.lock`)
			owner.AwaitOutput("locked")
			next := m.StartSh(`exec 8>run.lock; echo opened; ` + lock)
			next.AwaitOutput("opened")
			owner.Proceed()
			assert.Equal(t, "locked\npid\n", owner.Wait().OK())
			next.Wait().OK()
		}
	})
}

// flock(1) opens the file to read, so each that waits for the lock holds it SHR.
func TestCommandsTakeTurnsOnTheFileThatTheyFlock(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("count", "0")
		const add = `n=$(cat count); echo $((n + 1)) >count`
		first := m.Start("flock", "--timeout=600", "count", "sh", "-c", "echo locked; read l; "+add)
		first.AwaitOutput("locked")
		others := []*rig.Process{first}
		for _, flag := range []string{"--exclusive", "--timeout=600", "--close"} {
			others = append(others, m.Start("flock", flag, "count", "sh", "-c", add))
		}
		m.AwaitHolders("count", len(others))
		first.Proceed()
		for _, p := range others {
			p.Wait().OK()
		}
		assert.Equal(t, "4\n", m.Read("count"))
	})
}

func TestLockFilePassesThoughWaitingIsForbidden(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--on-contention", "fail")
	m.StartSh(`exec 8>run.lock; flock 8; echo locked; read -r`).AwaitOutput("locked")
	m.Sh(`flock -n -E 7 8 8>run.lock`).Exits(7)
}

func TestWhatIsNoLockFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		var writers []*rig.Process
		for name, lock := range map[string]string{"data": `out.write(b"x"); fcntl.flock(out, fcntl.LOCK_EX)`, "records": `fcntl.lockf(out, fcntl.LOCK_EX)`} {
			m.Start(python(`import fcntl; out = open("` + name + `", "wb", 0); ` + lock + `; print("locked"); input()`)...).AwaitOutput("locked")
			writers = append(writers, m.QueueSh(`: >>`+name))
		}
		time.Sleep(chance / 4)
		for _, writer := range writers {
			assert.True(t, writer.Running())
		}
	})
}

func TestProcessRule(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Start(python(`out = open("f", "ab", 0); out.write(b"a")
thread = threading.Thread(target=lambda: os.write(1, b"thread %s\n" % open("f", "rb").read())); thread.start()
children = [subprocess.Popen(["sh", "-c", "exec 7>>f; echo child %d; exec cat" % n], stdin=subprocess.PIPE) for n in range(2)]
input()
for child in children: child.communicate()
out.write(b"b")`)...)
		m.AwaitWaiters("f", 3)
		stranger := m.Queue("cat", "f")
		m.Run("dsfs", "rule", "add", "process", "f").OK()
		for _, line := range []string{"thread a", "child 0", "child 1"} {
			holder.AwaitOutput(line)
		}
		assert.Equal(t, stranger.PID, m.AwaitWaiters("f", 1)[0].PID)
		holder.Proceed()
		assert.Equal(t, "ab", stranger.Wait().OK())

		// The remedy for a Go program that has a timer, in which nothing can be proven.
		assert.Equal(t, "data\n", m.Env("SCRATCH="+rig.TempDir(t)).Sh(golang(`"fmt"; "os"; "time"`,
			`go time.Sleep(time.Hour); out, _ := os.Create("f"); fmt.Fprint(out, "data"); b, _ := os.ReadFile("f"); fmt.Println(string(b)); out.Close()`)).OK())
		assert.Zero(t, selfWaits(t, m, ""))
	})
}

func TestReleaseHasTheJobAndCommandOfItsGrant(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	events := m.StartSh(`exec <.ctl/events; echo listening; exec cat`)
	events.AwaitOutput("listening")
	m.Sh(`dsfs run --name NIGHTLY -- touch f; : >last`).OK()
	events.AwaitOutput(`"last"`)
	for _, event := range []string{"grant", "release"} {
		assert.Regexp(t, `"event":"`+event+`".*"rname":"f".*"job":"NIGHTLY".*"command":"touch f"`, events.Stdout())
	}
}
