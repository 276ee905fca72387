package atomic_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// Each program is run twice: in a job that then fails, and in one that does not.
func TestRealProgramsRollBackAndCommit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setUp, work, check, want string }{
		"git": {
			`git init -q; git config user.email a@b; git config user.name a; seq 99 >f; git add f; git commit -qm one`,
			`seq 100 >f; echo new >g; git add .; git commit -qm two; git gc -q --prune=now`,
			`git fsck --strict; git status -s; git log --format=%s; git count-objects`, "two\none\n0 objects, 0 kilobytes\n",
		},
		"make": {
			`printf 'all: $(patsubst %%.in,out/%%,$(wildcard *.in))\n\tcat $^ >$@\nout/%%: %%.in\n\tmkdir -p out; cp $< $@\n' >Makefile
			for i in 1 2 3 4 5 6; do echo $i >$i.in; done`,
			`make -s -j4`, `make -q; xargs <all`, "1 2 3 4 5 6\n",
		},
		"rsync": {
			`mkdir -p from/{same,new} to/{same,gone/deep}; echo 1 >from/same/f; echo 2 >from/new/g; ln -s same from/link
			echo old >to/same/f; echo 3 >to/gone/deep/h; chmod 555 from/new`,
			`rsync -a --delete from/ to`, `diff -r from to; rsync -ain --delete from/ to`, "",
		},
		"tar": {
			`mkdir -p t/d/e; echo 1 >t/f; echo 2 >t/d/e/g; ln t/f t/d/twin; ln -s f t/link; tar cf t.tar -C t .; echo old >f; mkdir d`,
			`tar xf t.tar`, `tar df t.tar`, "",
		},
		"sqlite3": {
			`for mode in delete wal; do sqlite3 $mode.db "pragma journal_mode=$mode; create table t(x); insert into t values(1)"; done`,
			`for db in *.db; do sqlite3 $db 'insert into t select value from generate_series(2, 9999); delete from t where x > 5000; vacuum'; done`,
			`for db in *.db; do sqlite3 $db 'pragma integrity_check; select count(*) from t'; done`, "ok\n5000\nok\n5000\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t)
			m.Sh("mkdir work").OK()
			sh, stored := m.In(m.Path("work")), filepath.Join(m.Backing, "work")
			sh.Sh(c.setUp).OK()
			before := survey(t, stored, true)
			sh.Run(atomically(c.work+"; exit 9")...).Exits(9, "is rolled back")
			require.Equal(t, before, survey(t, m.Path("work"), true))
			sh.Run(atomically(c.work)...).OK()
			assert.Equal(t, c.want, sh.Sh(c.check).OK())
		})
	}
}

// The example has steps with DDs, a generation group, a write through a view and a map.
func TestTheNightlyExampleRollsBackAndCommits(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	steps := rig.Source("examples/nightly/steps.sh")
	m.Run(rig.Source("examples/nightly/setup.sh"), "60").OK()
	const sums = `find . -name .ctl -prune -o -type f -exec md5sum {} + | sort`
	for night := range 4 {
		if night%3 == 0 { // the first makes each file, and the last rolls a generation off
			before := m.Sh(sums).OK()
			m.Run(atomically(steps+"; exit 9", "--name", "NIGHTLY")...).Exits(9, "is rolled back")
			require.Equal(t, before, m.Sh(sums).OK())
		}
		m.Run(atomically(steps, "--name", "NIGHTLY", "--restart")...).OK()
	}
	assert.Equal(t, "G0002V00 G0003V00 G0004V00\n1,-3,-4\n", m.Sh(`ls reports | xargs; sed -n 2p balances.csv`).OK())
}
