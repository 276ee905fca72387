package atomic_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

// exchange defines a shell function that swaps two names.
const exchange = `exchange() { python3 -ISc '
import ctypes, os, sys
if ctypes.CDLL(None, use_errno=True).renameat2(-100, sys.argv[1].encode(), -100, sys.argv[2].encode(), 2):
	sys.exit(os.strerror(ctypes.get_errno()))' "$@"; }; `

func TestARollbackRestoresAFileThatLeftTheTransaction(t *testing.T) {
	t.Parallel()
	const (
		setUp   = `mkdir -p p/d scratch/e; echo only >p/d/a; echo other >scratch/b; dsfs rule add exempt scratch 'x/*/a'`
		step    = `dsfs run --atomic -- `
		atomic  = `--atomic`
		keep    = `--atomic --keep 'e/*' --keep '*.log' --keep kept1 --keep kept2`
		restore = `--dd D:old,keep,restore=p/d`
	)
	// A takeover comes between first and rest.
	for name, c := range map[string]struct{ flags, first, rest string }{
		"exempt, removed":       {atomic, `mv p/d/a scratch/`, `rm scratch/a`},
		"exempt, rewritten":     {atomic, `mv p/d/a scratch/`, `echo new >scratch/a`},
		"exempt directory":      {atomic, `mv p/d scratch/`, `rm -r scratch/d`},
		"exempt beneath":        {atomic, `mv p x`, `rm x/d/a`},
		"exempt link":           {atomic, `ln p/d/a scratch/a || true`, `echo new >scratch/a`},
		"exempt exchange":       {atomic, `exchange p/d/a scratch/b || true`, `rm scratch/b`},
		"exempt exchange, back": {atomic, `exchange scratch/b p/d/a || true`, `rm scratch/b`},
		"exempt in a step":      {atomic, step + `mv p/d/a scratch/`, `rm scratch/a`},
		"exempt, restore":       {restore, `mv p/d/a scratch/`, `rm scratch/a`},
		"exempt later":          {atomic, `mkdir n; mv p/d/a n; dsfs rule add exempt n`, `rm n/a`},
		"exempt later, beneath": {atomic, step + `mv p q; dsfs rule add exempt q`, step + `rm q/d/a`},
		"kept beneath":          {keep, `mv p/d e`, `rm e/a`},
		"kept link":             {keep, `ln p/d/a a.log`, `echo new >a.log`},
		"kept exchange":         {keep, `mkdir e; exchange e p/d`, `rm e/a`},
		"kept in a step":        {keep, step + `mv p/d e`, `rm e/a`},
		"kept, moved on":        {keep, `mv p/d/a p/a.log; mv p q`, `rm q/a.log`},
		"kept with its parent":  {keep, `mkdir kept1; mv p/d/a kept1; mv kept1 kept2`, `rm kept2/a`},
		"restore, link":         {restore, `ln p/d/a b`, `echo new >b`},
		"restore, parent moved": {restore, `mv p q`, `rm q/d/a; mv q p`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := rig.New(t)
			m.Sh(setUp).OK()
			job := m.StartSh(`dsfs run `+c.flags+` -- bash -ec "$1"`, exchange+c.first+`; echo paused; read -r; `+c.rest+`; exit 7`)
			job.AwaitOutput("paused")
			m.Crash()
			job.Proceed()
			job.Wait().Exits(7)
			assert.Equal(t, "only\n", m.Sh(`cat p/d/a`).OK())
		})
	}
}

func TestAJobStillMovesWhatItMayAcrossTheBorder(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir d scratch; echo old >a; echo old >d/x.pid; ln -s a now.pid; dsfs rule add exempt scratch '*.pid' 'var/*'`).OK()
	m.Run(atomically(`sed -i s/old/edited/ d/x.pid; ln -sfn d now.pid; mv d e; echo kept >e/run.log; exit 7`, "--keep", "*.log")...).Exits(7)
	assert.Equal(t, "edited\nkept\n", m.Sh(`cat now.pid/{x.pid,run.log}`).OK())
	m.Run(atomically(`mv a scratch/`)...).OK()
	assert.Equal(t, "old\n", m.Sh(`cat scratch/a; test ! -e a`).OK())
}

func TestAJobRenamesItsOwnDirectoryToAnExemptName(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs rule add exempt target 'out/*.log'`).OK()
	const stage = `rename() { perl -e 'rename $ARGV[0], $ARGV[1] or die $!' "$@"; }
		mkdir new; rename new target; mkdir stage; echo made >stage/a.log; rename stage out`
	m.Run(atomically(stage + `; exit 7`)...).Exits(7)
	assert.Empty(t, m.Sh(`ls`).OK())
	m.Run(atomically(stage)...).OK()
	assert.Equal(t, "made\n", m.Sh(`test -d target; cat out/a.log`).OK())
}

func TestMakingAProvisionalNameWaitsForTheVerdict(t *testing.T) {
	t.Parallel()
	const (
		setUp = `mkdir d src; : >f; ln -s f l`
		// These leave each name free: the first by a commit, and the second by a rollback.
		remove = `rmdir d; rm f l`
		create = `: >g; ln -s g m`
	)
	rig.Modes(t, func(_ *testing.T, m *rig.Mount) {
		for i, maker := range []string{`mkdir $1`, `mkdir -p $1/`, `mkdir -p $1/$1`, `ln -sT x $1`, `mkfifo $1`, `link src/$1 $1`} {
			for status, c := range []struct {
				work  string
				names []string
			}{{remove, []string{"d", "f", "l"}}, {create, []string{"g", "m"}}} {
				dir := strconv.Itoa(2*i + status)
				m.Sh(`mkdir $1; cd $1; `+setUp, dir).OK()
				sh := m.In(m.Path(dir))
				for _, name := range c.names {
					sh.Sh(`: >src/$1`, name).OK()
				}
				job := paused(sh, c.work, "exit "+strconv.Itoa(status))
				var makers []*rig.Process
				for _, name := range c.names {
					p := sh.StartSh(maker, name)
					m.AwaitWaiting(p)
					makers = append(makers, p)
				}
				job.Proceed()
				job.Wait().Exits(status)
				for _, p := range makers {
					p.Wait().OK()
				}
				sh.Sh(`stat "$@"`, c.names...).OK()
			}
		}
	})
}

func TestAWaitingMkdirFindsWhatTheVerdictLeaves(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`mkdir d`).OK()
	job := paused(m.Shell, `rmdir d`, "exit 1")
	strict, lenient := m.Queue("mkdir", "d"), m.Queue("mkdir", "-p", "d")
	m.Crash()
	job.Proceed()
	job.Wait().Exits(1)
	strict.Wait().Exits(1, "File exists")
	lenient.Wait().OK()
}

func TestAnothersMkdirLeavesAJobItsWorkingDirectory(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	job := paused(m.Shell, `mkdir e; cd e`, `python3 -ISc 'import os; os.getcwd()'`)
	m.Run("mkdir", "e").Exits(1, "File exists")
	job.Proceed()
	job.Wait().OK()
}
