package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
)

// plainMount returns a directory whose control files are plain ones.
func plainMount(t *testing.T, files map[string]string) *ctl.Mount {
	t.Helper()
	m := &ctl.Mount{Root: t.TempDir()}
	require.NoError(t, os.Mkdir(m.Control(""), 0o755))
	for name, content := range files {
		require.NoError(t, os.WriteFile(m.Control(name), []byte(content), 0o644))
	}
	return m
}

func exempt(t *testing.T, globs ...string) (all []rules.Rule) {
	t.Helper()
	for _, glob := range globs {
		r, err := rules.Parse("exempt", glob)
		require.NoError(t, err)
		all = append(all, r)
	}
	return all
}

func TestAnEditOfTheRulesIsCheckedBeforeItIsSent(t *testing.T) {
	m := plainMount(t, map[string]string{
		"rules.json": `[{"kind":"exempt","glob":"a","source":"stored"},{"kind":"exempt","glob":"b","source":"flag"}]`,
	})
	require.NoError(t, checkEdit(m, "remove", exempt(t, "a", "b")))
	require.ErrorContains(t, checkEdit(m, "remove", exempt(t, "a", "*.c")), "no exempt rule for '*.c'")

	var many []string
	for i := range rules.MaxRules {
		many = append(many, fmt.Sprint(i))
	}
	require.NoError(t, checkEdit(m, "add", exempt(t, append(many[1:], "a")...)), "a is stored already")
	require.ErrorIs(t, checkEdit(m, "add", exempt(t, many...)), errTooManyRules)
}

func TestAGlobCannotAddACommand(t *testing.T) {
	m := plainMount(t, map[string]string{"command": ""})
	require.NoError(t, sendEdit(m, "add", exempt(t, "a b", "c\ncancel 1")))
	sent, err := os.ReadFile(m.Control("command"))
	require.NoError(t, err)
	assert.Equal(t, "rule add exempt a%20b c%0Acancel%201\n", string(sent))
}

func TestARefusedChangeHasItsRemedy(t *testing.T) {
	m := &ctl.Mount{Root: "/m"}
	require.ErrorContains(t, explainChange(m, "rules", syscall.EPERM), "only root and the user who mounted /m")
	require.ErrorContains(t, explainChange(m, "rules", syscall.EROFS), "mount it again")
	require.ErrorIs(t, explainChange(m, "rules", syscall.EIO), syscall.EIO)
}

func TestSetShowsOnlyTheSettingsOfTheStatus(t *testing.T) {
	m := plainMount(t, map[string]string{"status": "pid: 7\nself_wait: fail\nkeep_time: 2d\n"})
	text, err := printed(t, func() error { return printSettings(m, false) })
	require.NoError(t, err)
	assert.Subset(t, strings.Split(text, "\n"), []string{"self_wait: fail", "keep_time: 2d"})
	assert.NotContains(t, text, "pid")
}
