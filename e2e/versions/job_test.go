package versions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

const (
	setUp = `mkdir -p in old/deep stays; echo payment >in/feed; echo opening >ledger; echo x >old/deep/f; echo y >stays/f
		echo old >report; ln -s ledger link; chmod 750 old; sqlite3 db 'create table t(a); insert into t values(1)'`
	post = `cat in/feed >>ledger; mkdir done; mv in/feed done/; sed -i s/old/new/ report; rm -r old link; mv stays moved
		chmod 600 ledger; sqlite3 db 'update t set a = 2'; echo temp >temp; rm temp`
	describe = `find . -printf '%p %y %m %u %l\n' | sort; find . -type f -exec cksum {} + | sort`
)

func TestAFinishedJobIsTakenBack(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]rig.Options{"root": {}, "an ordinary user": {UID: rig.Nobody}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := o.Mount(t)
			m.Sh(setUp).OK()
			before := m.Sh(describe).OK()
			m.Run("dsfs", "run", "--atomic", "--name", "POST", "--", "sh", "-ec", post).OK()
			m.Run("dsfs", "run", "--atomic", "--name", "POST", "--", "sh", "-c", "rm ledger; exit 3").Exits(3)
			m.Unmount()
			m.Remount()

			after := m.Sh(describe).OK()
			assert.Contains(t, m.Run("dsfs", "undo", "--job", "POST", "--dry-run").OK(), "would restore in/feed\n")
			assert.Equal(t, after, m.Sh(describe).OK())
			m.Run("dsfs", "undo", "--job", "POST").OK()
			assert.Equal(t, before, m.Sh(describe).OK())
			m.Run("dsfs", "undo", "--job", "POST").Exits(1, "no run to take back")

			m.Run("dsfs", "run", "--atomic", "--name", "POST", "--", "sh", "-ec", post).OK()
			m.Sh(`echo later >>ledger`).OK()
			m.Run("dsfs", "undo", "--job", "POST").Exits(1, "ledger has changed since")
			m.Run("dsfs", "run", "--atomic", "--", "dsfs", "undo", "report").Exits(1, "cannot run inside a job")
			assert.Equal(t, "opening\npayment\nlater\nold\n", m.Sh(`cat ledger; dsfs undo report >&2; cat report`).OK())
		})
	}
}

func TestAJobIsTakenBackWhateverItsNames(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir -p d/sub e; for f in 50%.csv a%20b $'caf\xe9' d/sub/f; do echo old >$f; done; setfattr -n user.50% -v 1 a%20b`).OK()
	const state = describe + `; getfattr -n user.50% a%20b`
	before := m.Sh(state).OK()
	m.Run("dsfs", "run", "--atomic", "--name", "J", "--", "sh", "-ec", `for f in 50* a* caf*; do echo new >>$f; done; rm -r d; ln -s e d; ln a%20b lock; rm lock`).OK()
	m.Run("dsfs", "undo", "--job", "J").OK()
	assert.Equal(t, before, m.Sh(state).OK())
}

func TestAJobThatChangedAndUnlinkedOneFileIsNotTakenBackInPart(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	for _, script := range []string{`echo new >b; rm b`, `rm b; echo new >>a`, `ln a c; echo new >c; rm a`, `chmod 600 b; echo x >c; mv c b`, `ln a c; echo new >c; rm c`} {
		m.Sh(`rm -f a b c; echo old >a; ln a b; dsfs run --atomic --name J -- sh -ec "$1"`, script).OK()
		after := m.Sh(describe).OK()
		m.Run("dsfs", "undo", "--job", "J").Exits(1, "was a hard link", "nothing was changed")
		assert.Equal(t, after, m.Sh(describe).OK(), script)
	}
	m.Sh(`rm -f a b c; echo old >a; ln a b; dsfs run --atomic --name J -- sh -ec 'echo new >b; rm b'`).OK()
	assert.Equal(t, "old\n", m.Sh(`dsfs undo b --to $(ls .ctl/versions/b | tail -2 | head -1) >&2; cat b`).OK())
}
