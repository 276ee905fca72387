package takeover_test

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestAnOpenVersionOutlastsATakeoverAndItsPurge(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	path := m.Sh(`dsfs rule add versions f >/dev/null; echo old >f; echo new >f; ls -d .ctl/versions/f/*`).OK()
	version, err := os.Open(m.Path(strings.TrimSpace(path)))
	require.NoError(t, err)
	defer version.Close()
	m.Run("dsfs", "versions", "--purge", "f").OK()
	m.BothWays()
	text, err := io.ReadAll(version)
	require.NoError(t, err)
	assert.Equal(t, "old\n", string(text))
}

func TestTheUndoOfAJobWaitsThroughATakeover(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`echo old >ledger; echo fee >feed; dsfs run --atomic --name POST -- sh -ec 'cat feed >>ledger; mv feed posted'`).OK()
	reader := m.Hold(rig.SHR, "ledger")
	undo := m.Start("dsfs", "undo", "--job", "POST")
	m.AwaitWaiters("ledger", 1)
	m.BothWays()
	reader.Release()
	assert.Contains(t, undo.Wait().OK(), "changed 3 paths")
	assert.Equal(t, "feed:fee\nledger:old\n", m.Sh(`grep . *`).OK())
}

func TestAJournalIsReadAgainWhateverTheNamesOfAttributes(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	const state = `cat f; getfattr -d f`
	before := m.Sh(`echo old >f; setfattr -n user.50% -v 1 f; setfattr -n user.a%20b -v 2 f; ` + state).OK()
	m.Run("dsfs", "run", "--atomic", "--", "sh", "-ec", `echo new >>f; dsfs upgrade "$0"; exit 3`, m.Root).Exits(3)
	m.AwaitTakeover(0)
	assert.Equal(t, before, m.Sh(state).OK())
}
