package catalog

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
)

// A standIn is a plain directory with just enough of .ctl/ to pass for an idle mount.
type standIn struct {
	*ctl.Mount
	t *testing.T
}

func newStandIn(t *testing.T) standIn {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	m := standIn{&ctl.Mount{Root: root}, t}
	for _, name := range []string{"concat/new", "copybooks/new"} {
		m.write(filepath.Join(ctl.Dir, name), "")
	}
	m.write(".ctl/locks.json", "[]")
	require.NoError(t, os.Symlink(root, m.Control("peek")))
	return m
}

func (m standIn) write(name, content string) {
	m.t.Helper()
	require.NoError(m.t, os.MkdirAll(filepath.Dir(m.Path(name)), 0o777))
	require.NoError(m.t, os.WriteFile(m.Path(name), []byte(content), 0o666))
}

// dataset writes a file, and labels it with a format such as "fb,80", unless that is empty.
func (m standIn) dataset(name, content, format string) {
	m.t.Helper()
	m.write(name, content)
	if format != "" {
		require.NoError(m.t, record.Label(m.Path(name), m.parse(format)))
	}
}

func (m standIn) parse(format string) record.Format {
	m.t.Helper()
	f, err := record.ParseFormat(format)
	require.NoError(m.t, err)
	return f
}

func (m standIn) format(name string) record.Format {
	m.t.Helper()
	f, err := record.FormatOf(m.Path(name))
	require.NoError(m.t, err)
	return f
}

func (m standIn) alloc(name string, def Definition) error { return Alloc(m.Mount, m.Path(name), def) }

func source(text string) *Copybook { return &Copybook{path: "r.cpy", source: []byte(text)} }
