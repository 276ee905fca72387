package faults_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func python(program string) []string {
	return []string{"python3", "-uIS", "-c", "import ctypes, errno, os, subprocess, sys\n" + program}
}

// The open waits, and its retry finds the file gone. The grant is of no use then.
func TestFailedOpenLeavesNoGrantForItsChildToWaitFor(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for _, then := range []string{
			`os.waitpid(os.posix_spawn("/bin/echo", ["echo", "new"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 1, "f", os.O_WRONLY | os.O_CREAT, 0o644)]), 0)`,
			`subprocess.run("echo new >f", shell=True, check=True)`,
		} {
			holder := m.StartSh(`exec 9>f; echo held; read -r; exec rm f`)
			holder.AwaitOutput("held")
			opener := m.Queue(python("try: open('f')\nexcept FileNotFoundError: " + then)...)
			holder.Proceed()
			opener.Wait().OK()
			assert.Equal(t, "new\n", m.Read("f"))
		}
	}, "--self-wait", "wait", "--wait-timeout", "9s")
}

func TestCallAfterAFailedRetryWaitsToo(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("mine", "mine")
		first := m.Start("dsfs", "run", "--old", "a", "--", "sh", "-c", "echo held; read l; echo theirs >a")
		first.AwaitOutput("held")
		second := m.HoldJob("--old", "b")
		mover := m.Queue(python(`libc = ctypes.CDLL(None, use_errno=True)
for target in b"a", b"b":
    failed = libc.renameat2(-100, b"mine", -100, target, 1)
    print(errno.errorcode[ctypes.get_errno()] if failed else "moved")`)...)
		first.Proceed()
		m.AwaitWaiters("b", 1)
		second.Release()
		assert.Equal(t, "EEXIST\nmoved\n", mover.Wait().OK())
		assert.Equal(t, "mine", m.Read("b"))
	})
}

// While the rewriter has its files open, 200 other threads create files of their own.
func TestRewriteKeepsItsPlaceWhateverOtherThreadsDo(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Write("f", "old\n")
		rewriter := m.Start(python(`old, new = open("f"), open("f.new", "x")
print("ready")
input()
new.write(old.read().upper())
new.close()
old.close()
os.rename("f.new", "f")`)...)
		rewriter.AwaitOutput("ready")
		appender := m.QueueSh(`echo added >>f`)
		m.Sh(`set -C; for i in {1..200}; do (: >other$i); done`).OK()
		rewriter.Proceed()
		rewriter.Wait().OK()
		appender.Wait().OK()
		assert.Equal(t, "OLD\nadded\n", m.Read("f"))
	})
}
