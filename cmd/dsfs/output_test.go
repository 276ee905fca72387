package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/command/monitor"
	"dsfs/internal/common/ctl"
)

// printed returns what a function writes to standard output, and its error.
func printed(t *testing.T, write func() error) (string, error) {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	stdout := os.Stdout
	defer func() { os.Stdout = stdout }()
	os.Stdout = out
	failure := write()
	text, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	return string(text), failure
}

func TestWhatACommandPrintsWhenItFindsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		write func() error
		want  string
	}{
		"check":           {func() error { return printFindings(findings{}, false) }, "ok\n"},
		"check --json":    {func() error { return printFindings(findings{}, true) }, `{"ok":true,"problems":[]}` + "\n"},
		"versions --json": {func() error { return printVersions(nil, false, true) }, "[]\n"},
		"purge":           {func() error { return printVersions(nil, true, false) }, "purged 0 versions\n"},
		"undo --json":     {func() error { return printUndo(ctl.UndoRequest{}, ctl.UndoReply{}, true) }, "[]\n"},
		"ls":              {func() error { return printDatasets(nil, false) }, ""},
	} {
		text, err := printed(t, c.write)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, text, name)
	}
}

func TestCheckFailsWhereThereIsNoMount(t *testing.T) {
	text, err := printed(t, func() error { return run(t, "check --json --ok NIGHTLY:25h --mount DIR") })
	require.Error(t, err)
	assert.Contains(t, text, `"ok":false`)
	assert.Contains(t, text, monitor.NoAnswer)
	assert.Contains(t, text, "is not in a dsfs mount")
}
