package atomic_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestOthersSeeOnlyWhatCameBeforeOrAfter(t *testing.T) {
	t.Parallel()
	const (
		setUp = `mkdir d; for f in changed gone read d/x; do echo old >$f; done; ln changed twin; ln -s read link; ls -lR >/dev/null`
		work  = `cat read; echo longer >changed; rm gone; echo new >made; mv d e; mkdir fresh; ln -sfn changed link`
	)
	// Each probe prints one thing if the job commits, and another if it is rolled back.
	probes := [][3]string{
		{`stat -c %s changed`, "7", "4"}, {`stat -c %s twin`, "7", "4"}, {`cat gone`, "", "old"}, {`stat -c %s gone`, "", "4"},
		{`cat made`, "new", ""}, {`cat d/x`, "", "old"}, {`stat -c %s e/x`, "4", ""}, {`echo e/*`, "e/x", "e/*"},
		{`stat -c %F fresh`, "directory", ""}, {`readlink link`, "changed", "read"}, {`: >>read; echo wrote`, "wrote", "wrote"},
	}
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		for status, dir := range []string{"committed", "undone"} {
			m.Sh(`mkdir $1; cd $1; `+setUp, dir).OK()
			sh := m.In(m.Path(dir))
			job := paused(sh, work, []string{"exit 0", "exit 1"}[status])
			assert.Equal(t, "changed d gone link read twin\nold\n", sh.Sh(`echo *; cat read`).OK())
			var waiters []*rig.Process
			for _, probe := range probes {
				p := sh.Start("bash", "-c", probe[0])
				m.AwaitWaiting(p)
				waiters = append(waiters, p)
			}
			job.Proceed()
			job.Wait().Exits(status)
			for i, p := range waiters {
				r := p.Wait()
				assert.Equal(t, probes[i][1+status], strings.TrimSpace(r.Stdout), "%s, %s: %v", probes[i][0], dir, r)
				assert.NotContains(t, r.Stderr, "Stale")
			}
		}
	})
}

func TestARollbackDoesNotEraseAnothersChange(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`echo old >f; echo old >g; mkdir d`).OK()
	job := paused(m.Shell, `echo new >f; rm g; chmod 700 d`, `exit 1`)
	m.Sh(`dsfs rule add exempt f; echo other >d/other`).OK()
	others := []*rig.Process{m.QueueSh(`echo more >>f`), m.Queue("chmod", "600", "g"), m.Queue("python3", "-ISc", `import os; os.chmod("d", 0o711)`)}
	job.Proceed()
	job.Wait().Exits(1)
	for _, p := range others {
		p.Wait().OK()
	}
	assert.Equal(t, "old\nmore\nother\n600\n711\n", m.Sh(`cat f d/other; stat -c %a g d`).OK())
}

func TestAShellStaysInADirectoryThatIsRenamedAndPutBack(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d/f", "old")
	inside := m.StartSh(`cd d; echo there; read -r; cat f`)
	inside.AwaitOutput("there")
	m.Run(atomically(`chmod 700 d; mv d e; echo new >e/f; exit 1`)...).Exits(1)
	inside.Proceed()
	assert.Equal(t, "there\nold", inside.Wait().OK())
}

func TestAStatWaitsForADatasetThatADispositionMayTakeBack(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	job := m.Start("dsfs", "run", "--dd", "OUT:new=copy", "--", "sh", "-c", `echo data >copy; echo paused; read _; exit 1`)
	job.AwaitOutput("paused")
	assert.Empty(t, m.Run("ls").OK())
	stat := m.Queue("stat", "copy")
	job.Proceed()
	stat.Wait().Exits(1, "No such file")
}

func TestWhyExplainsAWaitForAnAtomicJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`echo old >gone; echo old >read`).OK()
	job := paused(m.Shell, `cat read; rm gone`, "", "--name", "POST")
	reader, writer := m.Queue("cat", "gone"), m.QueueSh(`echo new >read`)
	assert.Contains(t, m.Run("dsfs", "why", "gone").OK(), "Job POST has changed gone and may yet undo that")
	assert.Contains(t, m.Run("dsfs", "why", "read").OK(), "Job POST is atomic, so it keeps each file that it has used")
	job.Proceed()
	reader.Wait().Exits(1, "No such file")
	writer.Wait().OK()
}
