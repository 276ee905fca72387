package selfwait_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// In each program one task writes "a" to f, pauses, and needs its pool again to write
// "b". Meanwhile other tasks of that pool read f, and print what they got or "refused".
var pools = map[string]string{
	"python asyncio": `python3 -c 'import asyncio, concurrent.futures as cf, pathlib
async def read():
    try: print(await asyncio.to_thread(pathlib.Path("f").read_text))
    except OSError: print("refused")
async def main():
    asyncio.get_running_loop().set_default_executor(cf.ThreadPoolExecutor(1))
    out = await asyncio.to_thread(open, "f", "wb", 0); await asyncio.to_thread(out.write, b"a")
    reader = asyncio.create_task(read()); await asyncio.sleep(1.5)
    await asyncio.to_thread(out.write, b"b"); await asyncio.to_thread(out.close); await reader
asyncio.run(main())'`,
	"python executor": `python3 -c 'import concurrent.futures as cf, pathlib, time
with cf.ThreadPoolExecutor(2) as pool:
    out = pool.submit(open, "f", "wb", 0).result(); out.write(b"a")
    readers = [pool.submit(pathlib.Path("f").read_text) for _ in range(4)]; time.sleep(1.5)
    pool.submit(lambda: (out.write(b"b"), out.close()))
    for r in readers: print("refused" if r.exception() else r.result())'`,
	"java fixed pool": javaPool(`Executors.newFixedThreadPool(1)`),
	// Virtual threads run on a ForkJoinPool, which stands in for them before JDK 21.
	"java virtual threads": javaPool(`Runtime.version().feature() < 21 ? new ForkJoinPool(1) :
		(ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null)`),
	"node": `node -e 'const fs = require("fs").promises; (async () => {
const out = await fs.open("f", "w"); await out.write("a")
setTimeout(() => out.write("b").then(() => out.close()), 1500)
for (let i = 0; i < 9; i++) fs.readFile("f", "utf8").catch(() => "refused").then(console.log) })()'`,
	"go": golang(`"fmt"; "os"; "runtime"; "time"`, `runtime.LockOSThread(); out, _ := os.Create("f"); fmt.Fprint(out, "a")
		time.AfterFunc(1500*time.Millisecond, func() { fmt.Fprint(out, "b"); out.Close() })
		b, _ := os.ReadFile("f"); fmt.Println(string(b))`),
	"ruby": `ruby -e 'tasks, out = Queue.new, nil; worker = Thread.new { while task = tasks.pop do task.call end }
tasks << -> { out = File.open("f", "w"); out.syswrite "a" } << -> { puts((File.read("f") rescue "refused")) }
sleep 1.5; tasks << -> { out.syswrite "b"; out.close } << nil; worker.join'`,
	"perl": `perl -Mthreads -MThread::Queue -e '$tasks = Thread::Queue->new(q{open OUT, ">f"; syswrite OUT, "a"}, q{print open(IN, "<f") ? <IN> : "refused"});
$worker = threads->create(sub { eval while $_ = $tasks->dequeue });
sleep 2; $tasks->enqueue(q{syswrite OUT, "b"; close OUT}); $tasks->end; $worker->join'`,
	"c": c(`#include <unistd.h>
		FILE *out; char text[9] = "refused";
		void begin() { out = fopen("f", "w"); fputs("a", out); fflush(out); }
		void peek() { FILE *in = fopen("f", "r"); puts(in ? fgets(text, sizeof text, in) : text); }
		void end() { fputs("b", out); fclose(out); }
		void *work(void *_) { begin(); peek(); end(); return 0; }
		int main() { pthread_t worker; pthread_create(&worker, 0, work, 0); usleep(1500000); pthread_join(worker, 0); }`),
}

func javaPool(pool string) string {
	return java(`ExecutorService pool = ` + pool + `;
		var begin = new FutureTask<>(() -> { var out = new PrintStream("f"); out.print("a"); return out; });
		var read = new FutureTask<>(() -> { try { return Files.readString(Path.of("f")); } catch (IOException e) { return "refused"; } });
		var end = new FutureTask<>(() -> { try (var out = begin.get()) { out.print("b"); } return 0; });
		pool.execute(begin); begin.get(); pool.execute(read); Thread.sleep(1500); pool.execute(end); end.get();
		System.out.println(read.get()); pool.shutdown();`)
}

func TestTasksThatShareAThreadNeverSeeHalfAFile(t *testing.T) {
	t.Parallel()
	for name, script := range pools {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t)
			m.AllowLog("waiters have taken the threads")
			results := strings.Fields(m.Env("SCRATCH=" + rig.TempDir(t)).Within(2 * time.Minute).Sh(script).OK())
			assert.NotEmpty(t, results)
			assert.Subset(t, []string{"ab", "refused"}, results)
			assert.Equal(t, "ab", m.Read("f"))
			assert.Zero(t, selfWaits(t, m, ""))
		})
	}
}

func TestProcessRuleLetsAWorkerReopenItsFile(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	program := python(`import concurrent.futures as cf
def work():
    with open("f", "w", buffering=1) as out: print("data", file=out); return open("f").read()
print(cf.ThreadPoolExecutor().submit(work).result(), end="")`)
	m.Run(program...).Exits(1, "Resource deadlock avoided")
	assert.Contains(t, m.AwaitLog("deadlock broken"), "dsfs rule add process")
	m.Run("dsfs", "rule", "add", "process", "f").OK()
	assert.Equal(t, "data\n", m.Run(program...).OK())
}

func TestLikelySelfWaitIsLoggedWithTheRuleThatEndsIt(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	p := m.Start(python(`def beat():
    while True: time.sleep(.5)
threading.Thread(target=beat, daemon=True).start()
out = open("f", "wb", 0); out.write(b"data"); print(open("f").read())`)...)
	assert.Contains(t, m.AwaitLog("long wait"), "dsfs rule add process f")
	m.Run("dsfs", "rule", "add", "process", "f").OK()
	assert.Equal(t, "data\n", p.Wait().OK())
}

// The daemon may not read the descriptors of the other user's process, which still feeds tee.
func TestProcessThatCannotBeInspectedIsWaitedFor(t *testing.T) {
	t.Parallel()
	const noTrace = "setpriv --bounding-set -sys_ptrace"
	m := rig.Options{Flags: []string{"--allow-other"}, Prefix: strings.Fields(noTrace)}.Mount(t)
	const late = `setpriv --reuid 65534 sh -c 'echo a; read l <&3; echo b' &`
	for _, writer := range []string{late, "(" + late + ")"} {
		p := m.Start(append(strings.Fields(noTrace), "bash", "-c",
			`exec 3<&0 4>&1; : >f; { `+writer+"\n"+`until [ -s f ]; do sleep .02; done; cat f >&4; :; } | tee f >/dev/null`)...)
		awaitAnyWaiter(m)
		time.Sleep(chance)
		p.Proceed()
		assert.Equal(t, "a\nb\n", p.Wait().OK())
	}
}
