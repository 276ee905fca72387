package report

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
)

func TestAPathChoosesTheRowsAboveAndBeneathIt(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(root+"/a/b", 0o755))
	rows := []ctl.Lock{hold(1, "a", 0), hold(2, "a/b/f", 0), hold(3, "a/bc", 0)}
	chosen, err := Paths(&ctl.Mount{Root: root}, root+"/a/b")
	require.NoError(t, err)
	assert.Equal(t, rows[:2], chosen.of(rows))
}

func TestCancelSendsNothingButAToken(t *testing.T) {
	require.ErrorContains(t, Cancel(&ctl.Mount{Root: t.TempDir()}, "1\ncancel 2"), "is not a token")
}
