package sysplex_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// The failed host comes back, and must not then undo or finish the same writes again.
func TestFailedHostsWholeWritesAreUndoneOnce(t *testing.T) {
	t.Parallel()
	eachFault(t, func(t *testing.T, f fault, a, b, c *host) {
		t.Helper()
		c.Run("dsfs", "rule", "add", "whole", "*.csv").OK()
		rig.Eventually(t, "the rule on a", func() bool { return a.Read(".ctl/rules") == c.Read(".ctl/rules") })
		b.Sh(`for f in {rewritten,appended,updated}.csv; do echo old >$f; done`).OK()
		writer := a.StartSh(`exec 6>rewritten.csv 7>>appended.csv 8<>updated.csv 9>created.csv
			for fd in 6 7 8 9; do echo half >&$fd; done; echo held; read -r`)
		writer.AwaitOutput("held")
		next := b.StartSh(`cat {rewritten,appended,updated}.csv; test ! -e created.csv
			for f in {rewritten,appended,updated,created}.csv; do echo next >>$f; done`)
		b.AwaitWaiters("rewritten.csv", 1)

		f.begin(a)
		assert.Equal(t, "old\nold\nold\n", next.Wait().OK())
		f.end(a)
		writer.Proceed()
		writer.Wait()
		c.awaitStatus("members", "a b c")
		a.awaitStatus("lease", "held")
		assert.Equal(t, "old\nnext\nold\nnext\nold\nnext\nnext\n", a.Sh(`cat {rewritten,appended,updated,created}.csv`).OK())

		assert.Equal(t, "4\n", c.Sh(`dsfs history --failed --json | grep -c '"undone"'`).OK())
		assert.Equal(t, "half\nhalf\nhalf\nhalf\n", c.Sh(`cat .ctl/failed/*`).OK())
		left, err := filepath.Glob(filepath.Join(a.Backing, ".dsfs/systems/*/txn/*"))
		require.NoError(t, err)
		assert.Empty(t, left)
	})
}
