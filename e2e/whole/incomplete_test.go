package whole_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// ownerDied is the text of EOWNERDEAD.
const ownerDied = "Owner died"

// crash leaves half of the file $1.
const crash = `sh -c 'echo half; kill -KILL $$' >"$1" || :`

func TestWhichCrashesLeaveAFileIncomplete(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		const py = `python3 -uISc 'import os, subprocess, sys; `
		for script, incomplete := range map[string]bool{
			`sh -c 'echo half; kill -KILL $$' >f`:                                              true,
			`ulimit -c 0; sh -c 'kill -SEGV $$' >f`:                                            true,
			`dash -c 'sh -c "echo half; kill -KILL \$\$" >f; :'`:                               true,
			py + `f = open("f", "w"); f.write("half"); f.flush(); os.kill(os.getpid(), 9)'`:    true,
			py + `subprocess.run("echo a; kill -KILL $$", shell=True, stdout=open("f", "w"))'`: true,
			py + `f = os.open("f", os.O_WRONLY); os.ftruncate(f, 0); os.kill(os.getpid(), 9)'`: true,

			`sh -c 'echo whole >f; kill -KILL $$'`:                          false,
			`sh -c 'echo half; kill -TERM $$' >f`:                           false,
			`sh -c 'echo half; exit 1' >f`:                                  false,
			`sh -c 'echo line; kill -KILL $$' >>f`:                          false,
			`sh -c 'echo line; kill -KILL $$' 1<>f`:                         false,
			`sh -c 'echo line >&2; kill -KILL $$' 2>f`:                      false,
			`sh -c 'echo line; kill -KILL $$' >f 2>&1`:                      false,
			`dash -c 'sh -c "echo line; kill -KILL \$\$" >f 2>&1; :'`:       false,
			`{ sh -c 'kill -KILL $$' || echo handled; } >f`:                 false,
			`{ echo whole >&9; sh -c 'kill -KILL $$' || :; } 9>f`:           false,
			py + `print("whole"); os.fsync(1); os.kill(os.getpid(), 9)' >f`: false,
		} {
			m.Write("f", "old\n")
			m.Sh(script)
			r := m.Run("cat", "f")
			assert.Equal(t, incomplete, r.Status != 0, script)
			if incomplete {
				assert.Contains(t, r.Stderr, ownerDied, script)
			}
		}
	})
}

func TestOnlyAReaderThatWaitedIsRefusedANewFile(t *testing.T) {
	t.Parallel()
	// ramfs has no extended attributes, so there the mark is only in the daemon's memory.
	ramfs := rig.TempDir(t)
	rig.NewShell(t).Run("mount", "-t", "ramfs", "none", ramfs).OK()
	t.Cleanup(func() { rig.NewShell(t).Run("umount", "-l", ramfs) })
	for _, m := range []*rig.Mount{rig.New(t), rig.Options{Backing: ramfs}.Mount(t)} {
		writer := pausedWriter(m.Shell, `exec 9>f; echo half >&9`, ":")
		reader := m.Queue("cat", "f")
		writer.Kill()
		reader.Wait().Exits(1, ownerDied)
		assert.Equal(t, "half\n", content(m, "f"))
		assert.Contains(t, m.Run("dsfs", "run", "--shr", "f", "--", "true").Stderr, "f is incomplete")
	}
}

func TestIncompleteFileIsRefusedAndExplained(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir in out; for f in a b c; do echo old >in/$f; done`).OK()
	m.Sh(crash, "in/b").OK()
	m.Unmount()
	m.Remount()
	m.Sh(`mv in/b in/bad; ln in/bad link`).OK()
	m.Run("cat", "link").Exits(1, ownerDied)
	m.Run("cat", ".ctl/text/link").Exits(1, ownerDied)
	assert.Empty(t, m.Sh(`getfattr -d in/bad`).OK(), "a copy would carry the mark")
	m.Sh(`setfattr -x user.dsfs.mark in/bad`).Exits(1, "not permitted")

	const why = "in/bad is incomplete, since pid"
	for _, script := range []string{
		`dsfs run --shr in/bad -- touch ran`, `dsfs run --dd IN:shr=in/bad -- touch ran`, `dsfs map -j 1 --out 'out/{/}' in/* -- cat`,
	} {
		r := m.Sh(script)
		assert.NotZero(t, r.Status, script)
		assert.Contains(t, r.Stderr, why, script)
	}
	assert.Equal(t, "a\nc\n", m.Sh(`ls out; test ! -e ran`).OK())
	m.Run("dsfs", "run", "--old", "in/bad", "--", "true").OK()

	remedy := "touch " + m.Path("in/bad")
	assert.Regexp(t, `in/bad +incomplete`, m.Run("dsfs", "ls", "in").OK())
	assert.Contains(t, m.Run("dsfs", "ls", "in").Stderr, remedy)
	assert.Contains(t, m.Run("dsfs", "why", "in/bad").OK(), remedy)
	assert.Contains(t, m.Run("dsfs", "why", "--json", "in/bad").OK(), "SIGKILL")
	assert.Regexp(t, `(?s)incomplete.*in/b.*SIGKILL.*touch`, m.Run("dsfs", "history", "--failed").OK())
	assert.Contains(t, m.AwaitLog("a file is incomplete"), "touch")

	watcher := m.Start("dsfs", "map", "--watch", "--out", "out/{/}", "in/*", "--", "cat")
	watcher.AwaitOutput(why)
	m.Sh(remedy).OK()
	rig.Eventually(t, "the accepted file to be taken", func() bool { return m.Run("cat", "out/bad").Stdout == "half\n" })
	watcher.Kill()
}

func TestRemediesForAnIncompleteFile(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for remedy, want := range map[string]string{
		`echo new >f; cat f`: "new\n", `touch f; cat f`: "half\n", `cat .ctl/peek/f`: "half\n",
		`echo mended >"$1/f"; cat f`: "mended\n",
	} {
		m.Write("f", "old\n")
		m.Sh(crash, "f").OK()
		m.Run("cat", "f").Exits(1, ownerDied)
		assert.Equal(t, want, m.Sh(remedy, m.Backing).OK(), remedy)
	}

	rule := regexp.MustCompile(`dsfs rule add whole .*`).FindString(m.Run("dsfs", "advise").OK())
	require.NotEmpty(t, rule)
	m.Sh(rule + `; echo old >f; cat f`).OK()
	m.Sh(crash, "f").OK()
	assert.Equal(t, "old\n", content(m, "f"))
}

func TestNothingIsMarkedWhereNothingIsLocked(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for name, setting := range map[string]string{"a": "dsfs rule add exempt a", "b": "dsfs set --on-contention observe"} {
		m.Sh(setting + `; echo old >` + name).OK()
		m.Sh(crash, name).OK()
		m.AwaitIdle()
		assert.Equal(t, "half\n", content(m, name), setting)
	}
	assert.Contains(t, m.Run("dsfs", "advise").OK(), "dsfs rule add whole b")
}
