// Package versions_test checks the versions rule, dsfs versions and dsfs undo with real programs.
package versions_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/ctl"
)

func TestMain(m *testing.M) { rig.Main(m) }

// keeping mounts a directory in which every file is under a versions rule.
func keeping(tb testing.TB, o rig.Options) *rig.Mount {
	tb.Helper()
	m := o.Mount(tb)
	m.Run("dsfs", "rule", "add", "versions", "*").OK()
	return m
}

// versionsOf returns what dsfs versions lists, newest first.
func versionsOf(tb testing.TB, sh rig.Shell, path string) (list []ctl.Version) {
	tb.Helper()
	require.NoError(tb, json.Unmarshal([]byte(sh.Run("dsfs", "versions", "--json", path).OK()), &list))
	return list
}
