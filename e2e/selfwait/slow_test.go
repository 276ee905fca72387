package selfwait_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

// Each program writes "a" to f and has a relative read f. It writes "b" and closes
// f only once the file $GATE exists.
var slowHolders = map[string]string{
	"parent that sleeps": `python3 -c 'import os, subprocess, time
out = open("f", "wb", 0); out.write(b"a"); child = subprocess.Popen(["cat", "f"])
while not os.path.exists(os.environ["GATE"]): time.sleep(.2)
out.write(b"b"); out.close(); child.wait()'`,
	"parent that waits with a timeout": `python3 -c 'import os, select, subprocess
out = open("f", "wb", 0); out.write(b"a"); child = subprocess.Popen(["cat", "f"], stderr=subprocess.PIPE)
while not os.path.exists(os.environ["GATE"]): select.select([child.stderr], [], [], .5)
out.write(b"b"); out.close(); child.wait()'`,
	"parent with an alarm": `python3 -c 'import os, signal, subprocess
out = open("f", "wb", 0); out.write(b"a")
def ring(*_):
    if os.path.exists(os.environ["GATE"]): out.write(b"b"); out.close()
    else: signal.setitimer(signal.ITIMER_REAL, .5)
signal.signal(signal.SIGALRM, ring); ring(); subprocess.run(["cat", "f"])'`,
	"parent that waits for any child": `exec 7>f; printf a >&7; cat f 7>&- & until [ -e $GATE ]; do sleep .2; done 7>&- &
		wait -n; printf b >&7; exec 7>&-; wait`,
	"sibling that shares the descriptor": `exec 7>f; printf a >&7; { until [ -e $GATE ]; do sleep .2; done; printf b >&7; } &
		python3 -c 'import subprocess; subprocess.run(["cat", "f"])'`,
	"child that was given the descriptor": `python3 -c 'import subprocess
with open("f", "w") as out: subprocess.Popen("printf a; until [ -e $GATE ]; do sleep .2; done; printf b", shell=True, stdout=out)
print(open("f").read())'`,
	"pipe with a second writer": `{ printf a; { until [ -e $GATE ]; do sleep .2; done; printf b; } &
		until [ -s f ]; do sleep .02; done; cat f >&3; } | cat >f`,
	"orphan that shares the descriptor": `exec 7>f; printf a >&7; ( { until [ -e $GATE ]; do sleep .2; done; printf b >&7; } & )
		cat f 7>&-; :`,
	"thread that reads a pipe from outside": `{ until [ -e $GATE ]; do sleep .2; done; printf b; } | python3 -c 'import shutil, sys, threading
out = open("f", "wb", 0); out.write(b"a")
threading.Thread(target=lambda: print(open("f").read())).start()
with out: shutil.copyfileobj(sys.stdin.buffer, out)'`,
	"thread that reads a named FIFO": `mkfifo $SCRATCH/fifo; { until [ -e $GATE ]; do sleep .2; done; printf b >$SCRATCH/fifo; } &
python3 -c 'import os, threading
out = open("f", "wb", 0); out.write(b"a"); fifo = os.open(os.environ["SCRATCH"] + "/fifo", os.O_RDWR)
threading.Thread(target=lambda: print(open("f").read())).start()
with out: out.write(os.read(fifo, 1))'`,
	"worker that pauses with the main thread's file": `python3 -c 'import os, threading, time
out = open("f", "wb", 0); out.write(b"a")
def work():
    while not os.path.exists(os.environ["GATE"]): time.sleep(2)
    out.write(b"b"); out.close()
threading.Thread(target=work).start(); print(open("f").read())'`,
	"worker that is started for the file, and sleeps long": `python3 -c 'import ctypes, signal, subprocess, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
out = open("f", "wb", 0); out.write(b"a")
def work():
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1]); ctypes.CDLL(None).sleep(3600)
    out.write(b"b"); out.close()
signal.signal(signal.SIGUSR1, lambda *_: None)
subprocess.run("(until [ -e $GATE ]; do sleep .2; done; kill -USR1 $PPID) &", shell=True)
threading.Thread(target=work).start(); print(open("f").read())'`,
	"temporary file that has been renamed": `python3 -c 'import os, tempfile, threading, time
fd, name = tempfile.mkstemp(dir="."); os.write(fd, b"a"); os.rename(name, "f")
threading.Thread(target=lambda: print(open("f").read())).start()
while not os.path.exists(os.environ["GATE"]): time.sleep(.2)
os.write(fd, b"b"); os.close(fd)'`,
	// The gate's signal comes from a stranger, so only the timer shows that it can move.
	"goroutine with a distant timer": golang(`"fmt"; "os"; "os/exec"; "os/signal"; "syscall"; "time"`, `out, _ := os.Create("f"); fmt.Fprint(out, "a")
		gate := make(chan os.Signal, 1); signal.Notify(gate, syscall.SIGUSR1)
		exec.Command("sh", "-c", "(until [ -e $GATE ]; do sleep .2; done; kill -USR1 $PPID) &").Run()
		go func() { select { case <-gate: case <-time.After(time.Hour): }; fmt.Fprint(out, "b"); out.Close() }()
		b, _ := os.ReadFile("f"); fmt.Println(string(b))`),
	"java thread that is named like the JVM's own": java(`var out = new PrintStream("f"); out.print("a");
		new Thread(new FutureTask<>(() -> { while (!new File(System.getenv("GATE")).exists()) Thread.sleep(500);
		out.print("b"); out.close(); return 0; }), "process reaper").start(); System.out.print(Files.readString(Path.of("f")));`),
	"node with a pool thread to spare": `node -e 'const fs = require("fs"), out = fs.createWriteStream("f")
out.write("a", async () => {
  const timer = setInterval(() => { if (fs.existsSync(process.env.GATE)) { clearInterval(timer); out.end("b") } }, 500)
  console.log(...new Set(await Promise.all(Array.from("123", () => fs.promises.readFile("f", "utf8")))))
})'`,
	"node with a worker that holds": `node -e 'const fs = require("fs"), {Worker} = require("worker_threads")
new Worker("const fs = require(\"fs\"), fd = fs.openSync(\"f\", \"w\"); fs.writeSync(fd, \"a\"); require(\"worker_threads\").parentPort.postMessage(0);" +
  "const t = setInterval(() => { if (fs.existsSync(process.env.GATE)) { clearInterval(t); fs.writeSync(fd, \"b\"); fs.closeSync(fd) } }, 500)", {eval: true})
  .on("message", () => console.log(fs.readFileSync("f", "utf8")))'`,
}

func awaitAnyWaiter(m *rig.Mount) {
	m.Await("a waiter", func(rows []ctl.Lock) bool { return len(rows) > 0 && rows[len(rows)-1].State == ctl.StateWait })
}

func TestSlowHolderIsNeverPassed(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	// They all wait at once, each in a directory of its own.
	gate, programs := rig.TempDir(t)+"/gate", map[string]*rig.Process{}
	for name, script := range slowHolders {
		m.Run("mkdir", name).OK()
		programs[name] = m.In(m.Path(name)).Env("GATE="+gate, "SCRATCH="+rig.TempDir(t)).StartSh("exec 3>&1\n" + script)
	}
	for name, p := range programs {
		m.Await(name+" to wait", func(rows []ctl.Lock) bool {
			for _, row := range rows {
				if row.RName == name+"/f" && row.State == ctl.StateWait {
					return true
				}
			}
			return !p.Running()
		})
	}
	time.Sleep(chance)
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	for name, p := range programs {
		assert.Equal(t, "ab", strings.TrimSpace(p.Wait().OK()), name)
	}
}

func TestStrangerWaitsForBothSidesOfASelfWait(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		parent := m.Start(python(`out = open("f", "wb", 0); out.write(b"a"); print("held"); input()
child = subprocess.Popen(["sh", "-c", "exec >>f; echo inside >&2; echo; read l; printf b"], stdout=subprocess.PIPE)
child.stdout.read(); out.close(); print("closed"); child.wait()`)...)
		parent.AwaitOutput("held")
		stranger := m.Queue("cat", "f")
		parent.Proceed()
		parent.AwaitOutput("inside")
		parent.AwaitOutput("closed")
		m.AwaitHolders("f", 1)
		assert.Equal(t, stranger.PID, m.AwaitWaiters("f", 1)[0].PID)
		parent.Proceed()
		assert.Equal(t, "a\nb", stranger.Wait().OK())
		assert.Equal(t, 1, selfWaits(t, m, "proven"))
	})
}

func TestStrangerWaitsForATemporaryFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		holder := m.Start(python(`fd = os.open("f", os.O_CREAT|os.O_EXCL|os.O_WRONLY, 0o600); print("held"); input(); os.write(fd, b"whole")`)...)
		holder.AwaitOutput("held")
		stranger := m.Queue("cat", "f")
		holder.Proceed()
		assert.Equal(t, "whole", stranger.Wait().OK())
	})
}

// No pin is certain here, since each program waits in a child.
func TestCycleBetweenTwoProgramsIsADeadlock(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		var programs []*rig.Process
		for _, names := range [][]string{{"a", "b"}, {"b", "a"}} {
			p := m.StartSh(`exec 7>$1; echo held; read -r; cat $2 7>&-; :`, names...)
			p.AwaitOutput("held")
			programs = append(programs, p)
		}
		for _, p := range programs {
			p.Proceed()
		}
		first, second := programs[0].Wait(), programs[1].Wait()
		assert.Equal(t, 1, first.Status+second.Status, "one victim")
		assert.Contains(t, first.Stderr+second.Stderr, "Resource deadlock avoided")
		m.AwaitLog("deadlock broken")
		assert.Zero(t, selfWaits(t, m, ""))
	})
}

func TestNamedEnqueueIsNeverEntered(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`exec 7>.ctl/enq/system/Q/r; cat .ctl/enq/system/Q/r 7>&-; :`).Exits(1, "Resource deadlock avoided")
	m.AwaitLog("deadlock broken")
}
