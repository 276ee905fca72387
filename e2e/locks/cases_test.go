package locks_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestEveryReadOfASlowlyRewrittenFileIsComplete(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("config.json", `{"first": 0, "last": 0}`)
		writer := m.StartSh(`for n in {1..20}; do
			{ printf '{"first": %d,' $n; sleep 0.005; printf ' "last": %d}' $n; } >config.json
		done`)
		var config struct{ First, Last int }
		for last := false; !last; {
			last = !writer.Running()
			require.NoError(t, json.Unmarshal([]byte(m.Read("config.json")), &config))
			require.Equal(t, config.First, config.Last)
		}
		writer.Wait().OK()
		assert.Equal(t, 20, config.Last)
	})
}

func TestCronScriptsLoseNoUpdateUnderADescriptor(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "0\n")
		const script = `for i in {1..50}; do { n=$(cat f); echo $((n+1)) >f; } 9>>f; done`
		for _, p := range []*rig.Process{m.StartSh(script), m.StartSh(script)} {
			p.Wait().OK()
		}
		assert.Equal(t, "100\n", m.Read("f"))
	})
}

func TestOverlappingReadersDoNotStarveAWriter(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		m.Write("f", "old\n")
		var readers []*rig.Process
		for range 4 {
			// These stop only once the writer has been.
			readers = append(readers, m.StartSh(`until [ "$l" = new ]; do { read -r l; echo reading; sleep 0.05; } <f; done`))
			readers[len(readers)-1].AwaitOutput("reading")
		}
		m.Sh(`echo new >f`).OK()
		for _, reader := range readers {
			reader.Wait().OK()
		}
	})
}

// With fcntl locks, this close would drop the other thread's lock.
func TestOpenAndCloseByAnotherThreadLeavesTheHold(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		fd := open(t, m.Path("f"), unix.O_WRONLY|unix.O_CREAT)
		hold := m.AwaitHolders("f", 1)[0]
		other := rig.Go(t, func() error { return touch(m.Path("f"), unix.O_RDONLY) })
		assert.Equal(t, os.Getpid(), m.AwaitWaiters("f", 1)[0].PID)
		assert.Equal(t, hold.Token, m.AwaitHolders("f", 1)[0].Token)
		unix.Close(fd)
		require.NoError(t, other())

		fd = open(t, m.Path("f"), unix.O_RDONLY)
		require.NoError(t, rig.Go(t, func() error { return touch(m.Path("f"), unix.O_RDONLY) })())
		writer := m.QueueSh(`: >f`)
		unix.Close(fd)
		writer.Wait().OK()
	})
}

func TestPollerGetsTheWholeUpload(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, poller := range []string{"cp", "mv"} {
			for _, dir := range []string{m.Root, rig.TempDir(t)} {
				upload := m.StartSh(`{ seq 50000; echo half >&2; read -r; seq 50001 100000; } >upload`)
				upload.AwaitOutput("half")
				p := m.Queue(poller, "upload", dir+"/done")
				upload.Proceed()
				p.Wait().OK()
				m.Sh(`seq 100000 | cmp - "$1"; rm "$1"`, dir+"/done").OK()
			}
		}
	})
}

func TestCOBOLOpenOutputWhileAnotherReads(t *testing.T) {
	t.Parallel()
	build := rig.NewShell(t)
	build.Run("cobc", "-x", "-o", "ledger", testdata("ledger.cob")).OK()
	program := build.Dir() + "/ledger"
	startReader := func(m *rig.Mount) *rig.Process {
		m.Write("ledger", "old\n")
		m.AwaitIdle()
		reader := m.Start(program, "read")
		m.AwaitHolders("ledger", 1)
		reader.AwaitOutput("status 00")
		return reader
	}
	t.Run("waits", func(t *testing.T) {
		rig.Modes(t, func(t *testing.T, m *rig.Mount) {
			reader, writer := startReader(m), m.Queue(program, "write")
			reader.Proceed()
			assert.Equal(t, "status 00\nold\n", reader.Wait().OK())
			assert.Equal(t, "status 00\n", writer.Wait().OK())
			assert.Equal(t, "new\n", m.Read("ledger"))
		})
	})
	t.Run("fails", func(t *testing.T) {
		rig.Modes(t, func(t *testing.T, m *rig.Mount) {
			startReader(m)
			assert.Equal(t, "status 61\n", m.Run(program, "write").OK())
			assert.Equal(t, "old\n", m.Read("ledger"))
		}, "--on-contention", "fail")
	})
}

func TestProgramsThatOpenTheirInputTwice(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for script, want := range map[string]string{`sort -o f f`: "a\nb\nc\n", `sed -i s/a/A/ f`: "c\nA\nb\n"} {
			m.Write("f", "c\na\nb\n")
			m.Sh(script).OK()
			assert.Equal(t, want, m.Read("f"), script)

			// Whichever goes first, the writer's line is in a complete file.
			m.Write("f", "c\na\nb\n")
			holder := m.Hold(rig.OLD, "f")
			program, writer := m.QueueSh("exec "+script), m.QueueSh(`echo z >>f`)
			holder.Release()
			program.Wait().OK()
			writer.Wait().OK()
			assert.Equal(t, want+"z\n", m.Read("f"), script+", with a writer waiting")
		}

		m.Write("f", "c\na\nb\n")
		loop := m.StartSh(`exec 3<&0; { echo held >&2; read -r <&3; while read l; do grep "$l" f; done; } <f`)
		loop.AwaitOutput("held")
		writer := m.QueueSh(`echo z >f`)
		loop.Proceed()
		assert.Equal(t, "c\na\nb\n", loop.Wait().OK())
		writer.Wait().OK()
	})
}

// Each script runs on the mount and in a plain directory, and must print the same.
var everydayScripts = map[string]string{
	"git": `git init -q origin; cd origin; cp -r "$SOURCE"/internal/common/ctl .; git add .; git commit -qm one
		echo more >>ctl/text.go; git commit -qam two; cd ..
		git clone -q origin linked; git clone -q --no-local origin copied
		for clone in linked copied; do (cd $clone; git gc -q --aggressive --prune=now; git fsck; git status -s; git rev-parse HEAD^{tree}); done`,
	"rsync": `rsync -a "$SOURCE"/internal/common/ a; ln a/ctl/text.go a/hard; ln -s ctl a/soft; rsync -aH a/ b
		echo more >>a/hard; rm -r a/proc; rsync -aH --delete a/ b; rsync -aHci a/ b; diff -r a b; stat -c '%h %s' b/hard`,
	"tar": `tar c -C "$SOURCE"/internal common | tar x; tar czf all.tgz common; tar xf all.tgz; tar df all.tgz
		find common -type f -printf '%p %m %s %T@\n' | sort; gzip -d all.tgz; rm -r common; ls`,
	"make": `echo 'int f1(void), f6(void); int main(void) { return f1() + f6() - 7; }' >main.c; echo '#define N(n) n' >n.h
		for n in {1..6}; do printf '#include "n.h"\nint f%d(void) { return N(%d); }\n' $n $n >f$n.c; done
		echo 'main: main.o f1.o f2.o f3.o f4.o f5.o f6.o' >Makefile; make -sj8; ./main; make -q; echo built`,
	"go build": `echo 'module hello' >go.mod; echo 'package main; func main() { println("hello") }' >main.go
		mkdir tmp; GOTMPDIR=$PWD/tmp go build -buildvcs=false; ./hello 2>&1`,
	"sqlite3": `for mode in delete wal; do
			sqlite3 $mode.db "pragma journal_mode=$mode; create table t(n); insert into t select value from generate_series(1, 5000)"
			for i in 1 2 3 4; do sqlite3 -cmd '.timeout 20000' $mode.db 'update t set n = n + 1' & done; wait
			sqlite3 $mode.db 'vacuum; pragma integrity_check; select sum(n) from t'
		done`,
	"vim": `for copy in yes no; do
			echo old >f; chmod 640 f
			vim.tiny -u NONE -i NONE -es -c "set nocompatible swapfile updatecount=1 writebackup backupskip= backupcopy=$copy" -c s/old/new/ -c wq f
			cat f; stat -c %a f; ls -A
		done`,
}

func TestEverydayProgramsWorkAsOnTheBackingDirectory(t *testing.T) {
	t.Parallel()
	env := []string{"SOURCE=" + rig.Source("."), "GIT_CONFIG_GLOBAL=/dev/null"}
	for _, role := range []string{"AUTHOR", "COMMITTER"} {
		env = append(env, fmt.Sprintf("GIT_%s_NAME=test", role), fmt.Sprintf("GIT_%s_EMAIL=test@example.com", role))
	}
	for name, script := range everydayScripts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := rig.NewShell(t).Env(env...).Within(2 * time.Minute).Sh(script).Exits(0)
			require.NotEmpty(t, strings.TrimSpace(want.Stdout))
			rig.Modes(t, func(t *testing.T, m *rig.Mount) {
				m.Run("mkdir", "d").OK()
				got := m.In(m.Path("d")).Env(env...).Within(2 * time.Minute).Sh(script).Exits(0)
				assert.Equal(t, want.Stdout, got.Stdout)
				assert.Equal(t, want.Stderr, got.Stderr)
			})
		})
	}
}
