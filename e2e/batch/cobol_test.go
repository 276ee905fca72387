package batch

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestAStepThatIsWrittenInCOBOL(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	program := filepath.Join(rig.TempDir(t), "step")
	m.Run("cobc", "-x", "-free", "-o", program, rig.Source("e2e/batch/testdata/step.cob")).OK()
	m.Shell = m.Env("STEP=" + program)

	// Two steps print their cards to one log, as 20-byte records.
	m.Sh(`exec >job.log; for cards in 'ONE\r\nTWO\r\n' 'THREE'; do
		printf "$cards" | dsfs run --dd CARDS:instream --dd PRINTER:sysout --dcb PRINTER:fb,20 -- $STEP print; done
		dsfs run --dd CARDS:dummy --dd PRINTER:dummy -- $STEP print`).OK()
	assert.Equal(t, "ONE\nTWO\nTHREE\n", m.Read("job.log"))

	m.Sh(`dsfs run --dd 1ST:dummy -- $STEP print`).Exits(125, "start it with a letter")

	m.Write("report", "good")
	for flag, status := range map[string]int{"--ok-rc=0,4": 1, "--max-rc=4": 125} {
		m.Sh(`echo CARD | dsfs run $1 --dd CARDS:instream --dd PRINTER:old,keep,restore=report -- $STEP die`, flag).Exits(status, "report was restored")
		assert.Equal(t, "good", m.Read("report"))
	}

	m.Sh(`dsfs run --old keyed -- env DD_KEYED=keyed $STEP create`).OK()
	before := m.Read("keyed")
	m.Sh(`dsfs run --dd KEYED:mod=keyed -- $STEP insert`).Exits(125, "give the DD status old")
	assert.Equal(t, before, m.Read("keyed"))
	m.Sh(`dsfs run --dd KEYED:old=keyed -- $STEP insert`).OK()
	assert.Contains(t, m.Read("keyed"), "insert")
}
