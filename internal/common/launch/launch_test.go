package launch

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStatuses(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "bin", "folder"), 0o755))
	for name, text := range map[string]string{"bare": "exit $1", "killed": "#!/bin/sh\nkill -9 $$", "foreign": "#!/no/such"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "bin", name), []byte(text), 0o755))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "bin", "data"), nil, 0o644))

	for name, want := range map[string]int{
		"bare": 7, "bin/bare": 7, "killed": 137,
		"absent": StatusNotFound, "folder": StatusNotFound, "./bare": StatusNotFound,
		"data": StatusCannotRun, "bin/folder": StatusCannotRun, "foreign": StatusCannotRun,
	} {
		attr := &syscall.ProcAttr{Dir: dir, Env: []string{"PATH=/no/such:bin"}}
		path, err := LookPath(name, dir, attr.Env)
		var pid int
		if err == nil {
			pid, err = Start(path, []string{name, "7"}, attr)
		}
		if failure, ok := errors.AsType[*Error](err); ok {
			require.Equal(t, want, failure.Status, name)
			require.ErrorContains(t, err, name)
			continue
		}
		var status syscall.WaitStatus
		_, err = syscall.Wait4(pid, &status, 0, nil)
		require.NoError(t, err)
		require.Equal(t, want, Status(status), name)
	}
}

func TestOverride(t *testing.T) {
	require.Equal(t, []string{"AB=1", "A=3"}, Override([]string{"A=1", "AB=1", "A=2"}, "A=3"))
}
