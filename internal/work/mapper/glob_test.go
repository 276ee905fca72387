package mapper

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGlobsMatchAsAShellsDo(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, paths := range map[string]map[string]bool{
		"*.csv":        {"a.csv": true, ".a.csv": false, "d/a.csv": false, "a.csv/b": false},
		".*":           {".a": true, "a": false},
		"**":           {"a": true, "d/e/a": true, ".d/a": false, "d/.a": false},
		"*/in/**/?.gz": {"u/in/a.gz": true, "u/in/x/y/a.gz": true, "u/out/a.gz": false, "in/a.gz": false},
		"{a,b}/[0-9]":  {"a/1": true, "b/2": true, "c/1": false},
		`report \[1\]`: {"report [1]": true, "report 1": false},
	} {
		g, err := parseGlob(text)
		require.NoError(t, err, text)
		for path, want := range paths {
			assert.Equal(t, want, g.matches(g.root+"/"+path), "%s against %s", text, path)
		}
	}
}
