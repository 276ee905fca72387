package atomic_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// collide starts a job that appends to a and then to b, and a younger one, which is a script
// that has appended to b and then wants a.
func collide(t *testing.T, younger string) (*rig.Mount, rig.Result) {
	t.Helper()
	m := rig.New(t)
	m.AllowLog("deadlock broken")
	older := paused(m.Shell, `echo older >>a`, `echo older >>b`)
	p := m.StartSh(younger)
	m.AwaitWaiters("a", 1)
	older.Proceed()
	older.Wait().OK()
	return m, p.Wait()
}

func TestADeadlockKillsTheYoungerJobBeforeItCanIgnoreTheError(t *testing.T) {
	t.Parallel()
	ignored := filepath.Join(rig.TempDir(t), "ignored")
	m, r := collide(t, `dsfs run --atomic -- sh -c 'echo younger >>b; cat a || : >`+ignored+`'`)
	r.Exits(75, "deadlock", "removed b", "--retries")
	assert.NoFileExists(t, ignored)
	assert.Equal(t, "older\n", m.Read("b"))
	assert.Contains(t, m.Sh(`dsfs history --failed --json`).OK(), `"exit":75`)
}

func TestARetryHasItsInputAgain(t *testing.T) {
	t.Parallel()
	m, r := collide(t, `echo younger >input; dsfs run --atomic --retries 1 -- sh -c 'cat >>b; echo younger >>a' <input`)
	r.Exits(0, "retry 1 of 1")
	assert.Equal(t, "older\nyounger\nolder\nyounger\n", m.Sh(`cat a b`).OK())
}

func TestAJobThatHasReadAPipeIsNotRunAgain(t *testing.T) {
	t.Parallel()
	m, r := collide(t, `echo younger | dsfs run --atomic --retries 1 -- sh -c 'cat >>b; echo younger >>a'`)
	r.Exits(75, "read from a pipe")
	assert.Equal(t, "older\nolder\n", m.Sh(`cat a b`).OK())
}

func TestAnAtomicJobLosesToAPlainProgram(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("deadlock broken")
	plain := m.StartSh(`exec 3>>b; echo held; read -r; echo plain >>a`)
	plain.AwaitOutput("held")
	job := m.Start(atomically(`echo job >>a; echo job >>b`, "--retries", "1")...)
	m.AwaitWaiters("b", 1)
	plain.Proceed()
	plain.Wait().OK()
	job.Wait().OK()
	assert.Equal(t, "plain\njob\n", m.Read("a"))
}

func TestANamedJobTakesWhatItsLastRunWrote(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	first := paused(m.Shell, `:`, `echo 1 >>ledger`, "--name", "POST")
	m.Run(atomically(`:`, "--name", "POST", "--nowait")...).Exits(75)
	first.Proceed()
	first.Wait().OK()

	second := paused(m.Shell, `:`, `echo 2 >>ledger`, "--name", "POST")
	reader := m.Queue("cat", "ledger")
	second.Proceed()
	assert.Equal(t, "1\n2\n", reader.Wait().OK())
}
