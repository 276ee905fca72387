package rig_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestShellRunsTheBuiltBinaryAsAnotherUser(t *testing.T) {
	out := rig.NewShell(t).As(rig.Alice, 77).Input("in\n").Sh(`cat; id -G; command -v dsfs; dsfs --version >/dev/null; : <>/dev/fuse`).OK()
	assert.Equal(t, "in\n61001 77\n"+rig.Binary("dsfs")+"\n", out)
}

func TestCleanupEndsProcessesThatLeftTheirGroup(t *testing.T) {
	var pid int
	t.Run("leaves one behind", func(t *testing.T) {
		var err error
		pid, err = strconv.Atoi(strings.TrimSpace(rig.NewShell(t).Sh(`setsid sleep 600 & echo $!`).OK()))
		require.NoError(t, err)
		assert.Positive(t, rig.PeakRSS(t, pid))
	})
	rig.Eventually(t, "its end", func() bool { return !rig.Alive(pid) })
}
