package install_test

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func requireStatic(t *testing.T, path string) {
	t.Helper()
	binary, err := elf.Open(path)
	require.NoError(t, err)
	defer binary.Close()
	for _, segment := range binary.Progs {
		require.NotEqual(t, elf.PT_INTERP, segment.Type, "%s needs a dynamic loader", path)
	}
}

func TestGoInstallGivesAStaticBinary(t *testing.T) {
	sh := rig.NewShell(t)
	sh.In(rig.Source(".")).Env("GOBIN="+sh.Dir(), "CGO_ENABLED=1").Within(buildTime).Run("go", "install", "./cmd/...").OK()
	requireStatic(t, sh.Dir()+"/dsfs")
	require.Equal(t, "dsfs\ndsfs-sysplex\n", sh.Run("ls").OK())
	require.Contains(t, sh.Env("PATH="+sh.Dir()+":/usr/bin").Run(rig.Source("examples/demo.sh")).OK(), "WAIT")
}
