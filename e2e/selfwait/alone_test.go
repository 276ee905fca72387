package selfwait_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// A program runs alone on a mount, and opens a file that it has open already.
type program struct{ script, want string }

var shellPrograms = map[string]program{
	"pipeline with one error log": {`seq 200000 2>>errors | tac 2>>errors | sed -n 1p 2>>errors`, "200000"},
	"script that greps its own tee log": {
		`{ echo warning; until [ -s out ]; do sleep .02; done; grep -c warning out; } | tee out | sed -n '$p'`, "1"},
	"output redirected through tee": {
		`( exec > >(tee out); echo one; until [ -s out ]; do sleep .02; done; wc -l out >&2 ) 2>&1 | sort`, "1 out one"},
	"script with an exit trap": {`trap 'echo bye' EXIT; exec 7>f; echo data >&7; cat f 7>&-`, "data bye"},
	"script that replaces itself": {
		`echo 'echo second' >next; echo 'mv next job.sh; sh job.sh' >job.sh; bash job.sh`, "second"},
	"dash waits for a background reader": {`dash -c 'exec 7>f; echo data >&7; cat f 7>&- & wait'`, "data"},
	"tar of the directory that it writes to": {
		`head -c 3000000 /dev/urandom >a; : >b.tgz; tar --sort=name -cf - a b.tgz | gzip -1 >b.tgz || [ $? = 1 ]; tar tf b.tgz`, "a b.tgz"},
	"checksums that list their own file": {`echo x >a; : >sums; md5sum a sums | sort -k2 >sums; cut -c35- sums`, "a sums"},
	"reader under timeout":               {`exec 7>f; echo data >&7; timeout 600 cat f 7>&-; :`, "data"},
	"script(1) with a reader of its log": {`script -qfc 'echo data; until grep -s ^data log; do sleep .02; done' log </dev/null`, "data data"},
	"strace of a reader of its log":      {`strace -o log -e trace=execve grep -c execve log`, "1"},
	"xargs on its own output":            {`echo x >a; : >list; ls a list | xargs wc -c | tee list >/dev/null; wc -l <list`, "3"},
	"pipeline around a job": {
		`dsfs run --old g -- sh -c 'echo a; until [ -s out ]; do sleep .02; done; wc -l <out' | tee out`, "a 1"},
	"awk runs a command on its output": {
		`awk 'BEGIN { print "row" >"f"; fflush("f"); system("exec 3>&- 4>&-; cat f") }'`, "row"},
	"git adds the log of its own pipeline": {
		`git init -q; { echo begin; until [ -s log ]; do sleep .02; done; git add log; git ls-files; } | tee log`, "begin log"},
	"rsync copies the log of its own pipeline": {
		`{ echo begin; until [ -s log ]; do sleep .02; done; rsync log $SCRATCH/; } | tee log; cat $SCRATCH/log`, "begin begin"},
	"find searches its own results": {`echo x >a; : >found; find a found -exec grep -c x {} + | sort >found; cat found`, "a:1 found:0"},
	"make with tee": {
		`printf 'all:\n\t@echo built\n\t@until [ -s log ]; do sleep .02; done; grep -c built log\n' >Makefile; make | tee log`, "built 1"},
	"sqlite3 shell copies its database": {
		`sqlite3 d 'create table t(x); insert into t values(7)' '.shell cp d copy'; sqlite3 copy 'select x from t'`, "7"},
	"vim runs a command on its swap file": {
		`echo x >f; vim.tiny -u NONE -i NONE -es -c 'set swapfile updatecount=1' -c 'e f' -c preserve -c '!head -c5 .f.swp >seen' -c q; cat seen`, "b0VIM"},
	"ffmpeg moves the index to the front": {
		`ffmpeg -v error -nostdin -f lavfi -i testsrc=d=1:s=64x64 -c:v mpeg4 -movflags +faststart v.mp4; grep -aoE 'moov|mdat' v.mp4`, "moov mdat"},
}

var pythonPrograms = map[string]program{
	"reads back beside a sleeping thread": {`python3 -c 'import threading, time
threading.Timer(600, print).start()
with open("f", "w") as out:
    print("data", file=out, flush=True); print(open("f").read(), flush=True)
import os; os._exit(0)'`, "data"},
	"gives a temporary file to a command": {`python3 -c 'import subprocess, tempfile
with tempfile.NamedTemporaryFile(dir=".", buffering=0) as t:
    t.write(b"data"); subprocess.run(["cat", t.name], timeout=600)'`, "data"},
	"reopens with numpy": {`OPENBLAS_NUM_THREADS=2 /usr/bin/python3 -c 'import numpy
with open("a.npy", "wb") as out:
    numpy.save(out, numpy.arange(4)); out.flush(); print(numpy.load("a.npy").sum())'`, "6"},
	"captures a command that reads its file": {`python3 -c 'import subprocess
with open("f", "w", buffering=1) as out:
    out.write("data\n"); print(subprocess.run(["cat", "f"], capture_output=True, text=True).stdout)'`, "data"},
	"is stopped and continued while it waits": {`python3 -c 'import subprocess
with open("f", "w", buffering=1) as out:
    out.write("data\n"); pause = "sleep .2; kill -STOP $PPID; sleep .1; kill -CONT $PPID; cat f"
    print(subprocess.run(pause, shell=True, capture_output=True, text=True).stdout)'`, "data"},
	"logs from a spawned pool": {`cat >$SCRATCH/pool.py <<'END'
import logging, multiprocessing
logging.basicConfig(filename="run.log", level=logging.INFO)
if __name__ == "__main__":
    logging.info("begin")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(logging.info, "abc")
END
python3 $SCRATCH/pool.py; grep -c INFO run.log`, "4"},
	"reads in an executor with idle workers": {`cat >$SCRATCH/pool.py <<'END'
import concurrent.futures as cf, multiprocessing, pathlib, time
if __name__ == "__main__":
    with open("f", "w", buffering=1) as out, cf.ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        out.write("data\n")
        list(pool.map(time.sleep, [.2] * 3))
        print(pool.submit(pathlib.Path("f").read_text).result())
END
python3 $SCRATCH/pool.py`, "data"},
	"opens its database from a second thread": {`python3 -c 'import sqlite3, concurrent.futures as cf
db = sqlite3.connect("db"); db.executescript("pragma journal_mode=wal; create table n(v); insert into n values (42)")
print(cf.ThreadPoolExecutor().submit(lambda: sqlite3.connect("db").execute("select v from n").fetchone()[0]).result())'`, "42"},
	"reads through asyncio": {`python3 -c 'import asyncio, pathlib
async def main():
    with open("f", "w", buffering=1) as out:
        out.write("data\n"); print(await asyncio.to_thread(pathlib.Path("f").read_text))
asyncio.run(main())'`, "data"},
	"runs a job on its open file": {`python3 -c 'import subprocess
with open("f", "w", buffering=1) as out:
    out.write("data\n"); subprocess.run("dsfs run --shr f -- cat f".split())'`, "data"},
}

var otherPrograms = map[string]program{
	"node appends at once": {`node -e 'const fs = require("fs").promises
Promise.all(Array.from("abcdefghijkl", c => fs.appendFile("f", c))).then(() => fs.stat("f")).then(s => console.log(String(s.size)))'`, "12"},
	"node writes at once beside a timer": {`node -e 'const fs = require("fs").promises, timer = setInterval(() => {}, 50)
Promise.all(Array.from("aaaaa", c => fs.writeFile("f", c))).then(() => clearInterval(timer))'; cat f`, "a"},
	"node reads when a stream finishes": {`node -e 'const fs = require("fs")
fs.createWriteStream("f").end("data", () => console.log(fs.readFileSync("f").toString()))'`, "data"},
	"node reads beside an open handle": {`node -e 'const fs = require("fs").promises;
(async () => { const h = await fs.open("f", "w"); await h.write("data"); console.log(await fs.readFile("f", "utf8")); await h.close() })()'`, "data"},
	"node runs a command on its file": {`node -e 'const fs = require("fs")
fs.writeSync(fs.openSync("f", "w"), "data"); console.log(require("child_process").execSync("cat f").toString())'`, "data"},
	"java rewrites, reads back, runs a command and joins a thread": {java(`new File("f").createNewFile(); var left = new FileReader("f");
		try (var out = new PrintStream("f")) { out.println("data");
		System.out.println(Files.readAllLines(Path.of("f")).get(0));
		new ProcessBuilder("cat", "f").inheritIO().start().waitFor();
		var read = new FutureTask<>(() -> Files.readString(Path.of("f"))); new Thread(read).start(); System.out.print(read.get()); } left.close();`), "data data data"},
	"go reopens a temporary file": {golang(`"fmt"; "os"`,
		`t, _ := os.CreateTemp(".", ""); fmt.Fprint(t, "data"); b, _ := os.ReadFile(t.Name()); fmt.Println(string(b)); t.Close()`), "data"},
	"go reads back, and runs a command": {golang(`"fmt"; "os"; "os/exec"`, `out, _ := os.Create("f"); defer out.Close(); fmt.Fprintln(out, "data")
		b, _ := os.ReadFile("f"); c, _ := exec.Command("cat", "f").Output(); fmt.Print(string(b), string(c))`), "data data"},
	"c joins a thread, and reads from a command": {c(`void *show(void *in) { char line[9]; puts(fgets(line, sizeof line, in ? in : fopen("f", "re"))); return 0; }
		int main() { FILE *out = fopen("f", "we"); fputs("data\n", out); fflush(out);
		pthread_t reader; pthread_create(&reader, 0, show, 0); pthread_join(reader, 0); show(popen("cat f", "r")); }`), "data data"},
	"cobol runs a command on its report": {`cat >$SCRATCH/p.cob <<'END'
identification division. program-id. p.
environment division. input-output section. file-control. select r assign to "f" organization line sequential.
data division. file section. fd r. 01 row pic x(4).
procedure division. open output r. call "SYSTEM" using "cat f 3>&- 4>&-; echo read". close r. stop run.
END
(cd $SCRATCH; cobc -x -free p.cob); $SCRATCH/p`, "read"},
	"ruby runs a command on its file": {`ruby -e 'File.open("f", "w") { |f| f.puts "data"; f.flush; system("cat", "f"); puts %x(cat f) }'`, "data data"},
	"ruby reads in a thread":          {`ruby -e 'File.open("f", "w") { |f| f.puts "data"; f.flush; puts Thread.new { File.read("f") }.value }'`, "data"},
	"perl runs a command on its file": {`perl -e 'open F, ">f"; syswrite F, "data\n"; system "cat", "f"; print qx(cat f)'`, "data data"},
	"perl reads in a thread": {
		`perl -Mthreads -e 'open F, ">f"; syswrite F, "data\n"; print threads->create(sub { open my $g, "<f"; scalar <$g> })->join'`, "data"},
	"php runs a command on its file": {`php -r '$f = fopen("f", "we"); fwrite($f, "data\n"); echo shell_exec("cat f"), file_get_contents("f");'`, "data data"},
}

func TestNoProgramHangsOnItsOwnHold(t *testing.T) {
	t.Parallel()
	for group, programs := range map[string]map[string]program{"shell": shellPrograms, "python": pythonPrograms, "other": otherPrograms} {
		for name, p := range programs {
			t.Run(group+"/"+name, func(t *testing.T) {
				t.Parallel()
				m := rig.New(t)
				out := m.Env("SCRATCH=" + rig.TempDir(t)).Within(time.Minute).Sh(p.script).OK()
				assert.Equal(t, p.want, strings.Join(strings.Fields(out), " "))
			})
		}
	}
}
