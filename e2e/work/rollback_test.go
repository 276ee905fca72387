package work_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// undoing has the flags of each kind of job whose failure takes back what a map has done.
var undoing = map[string]string{
	"atomic":              "--atomic",
	"restore":             "--dd L:old,keep,restore=d/ledger",
	"restore a directory": "--dd D:old,keep,restore=d",
	"delete":              "--dd L:old,keep,delete=d/ledger",
	"an outer job":        "--atomic -- dsfs run --shr a",
	"no variable":         "--atomic -- env -u DSFS_TOKEN nice",
}

func TestAJobThatMayBeUndoneResumesOnlyWhatItsOutputsShow(t *testing.T) {
	t.Parallel()
	for name, flags := range undoing {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`echo 1 >a; mkdir d; dsfs alloc d/g --gdg --limit 5`).OK()
			job := ": >d/ledger; dsfs run " + flags + " -- "
			for _, args := range []string{
				"--resume a", "--share s a", "--resume --out 'd/g(+1)' a", "--resume --reduce cat --out 'd/g(+1)' a", "--watch --dry-run a",
			} {
				s.Sh(job+"dsfs map "+args+" -- cat").Exits(1, "may yet be undone", "plain name")
			}
			s.Sh(job + `sh -c 'dsfs map --resume --out d/out a -- cat; dsfs map a -- cat >>d/ledger; exit 3'`).Exits(3)
			s.Sh(job + `sh -ec 'dsfs map --resume --out d/out a -- cat; dsfs map a -- cat >>d/ledger'`).OK()
			assert.Equal(t, "1\n1\n", s.Read("d/out")+s.Read("d/ledger"))
		})
	}
}

func TestAJobThatUndoesNothingResumes(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("a", "1\n")
	other := s.Start("dsfs", "run", "--atomic", "--", "gate", "other")
	s.awaitStarted("other")
	assert.Equal(t, "1\n", s.Sh(`for n in 1 2; do dsfs run --dd N:new,keep,keep=new$n -- dsfs map --resume a -- cat; done`).OK())
	s.open("other")
	other.Wait().OK()
}

func TestWhatMayHaveBeenRolledBackIsNotTakenForDone(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"a -- cat", "a -- true", "--out 'g(+1)' a -- cat", "--reduce cat --out 'g(+1)' a -- cat"} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.Sh(`echo 1 >a; dsfs alloc g --gdg --limit 5`).OK()
			s.Sh(`dsfs run --atomic -- sh -c "dsfs map ` + args + ` >>ledger; exit 3"`).Exits(3)
			s.Sh("dsfs map --resume "+args).Exits(1, "may have been undone", "--keep-done")
			assert.Empty(t, s.Sh("dsfs map --resume --keep-done --dry-run "+args).OK())
			s.Sh("dsfs map " + args).OK()
			assert.Empty(t, s.Sh("dsfs map --resume --dry-run "+args).OK())
		})
	}
}

func TestAWatcherReportsWhatMayHaveBeenRolledBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("in/a", "1\n")
	s.Sh(`dsfs run --atomic -- sh -c 'dsfs map in/a -- cat >>ledger; exit 3'`).Exits(3)
	s.Sh(`dsfs map --watch --halt 'in/*' -- cat`).Exits(1, "may have been undone")
	assert.Empty(t, s.Sh(`dsfs map --watch --keep-done --dry-run 'in/*' -- cat`).OK())
}
