package batch

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestDispositionsCoverAlternateKeys(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	program := filepath.Join(rig.TempDir(t), "indexed")
	m.Run("cobc", "-x", "-o", program, rig.Source("e2e/batch/testdata/indexed.cob")).OK()
	run := func(dd, script string) rig.Result {
		return m.Env("P=" + program).Run(job(script, "--dd", "CARDS:"+dd)...)
	}
	m.Sh(`mkdir d; dsfs alloc g --gdg --limit 1`).OK()

	run("new=d/cards", "$P create 111; exit 8").Exits(8)
	assert.Empty(t, list(t, m.Path("d")))

	run("new=d/cards", "$P create 111").OK()
	m.Write("d/cards.3", "a note that only has such a name")
	for _, verb := range []string{"add", "create"} {
		run("old,keep,restore=d/cards", "$P "+verb+" 222; exit 8").Exits(8)
	}
	run("old,keep,restore=d/cards", "$P add 222").OK()
	run("old=d/cards", "$P add 313").Exits(1, "status = 22")

	// An indexed file of its own is not a key of the one whose name it extends.
	run("new=d/cards.3.new", "$P create 111; cp d/cards.3.new d/cards.3; rm d/cards.3.new*").OK()
	run("old,delete=d/cards", ":").OK()
	assert.Equal(t, []string{"cards.3"}, list(t, m.Path("d")))

	run("new=g(+1)", "$P create 111").OK()
	run("new=g(+1)", "$P create 111").OK()
	run("new,keep,keep=g(+1)", "$P create 111; exit 8").Exits(8)
	assert.Equal(t, []string{"G0002V00", "G0002V00.1", "G0002V00.2", "G0003V00.failed", "G0003V00.failed.1", "G0003V00.failed.2"}, list(t, m.Path("g")))
}

func TestARotatedLogIsNoAlternateKey(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`seq 100 >log; seq 100 >log.1`).OK()
	m.Run(job("echo rotated >log.1; exit 1", "--dd", "L:old,keep,restore=log")...).Exits(1)
	m.Run(job(":", "--dd", "L:old,delete=log")...).OK()
	assert.Equal(t, "rotated\n", m.Read("log.1"))
}
