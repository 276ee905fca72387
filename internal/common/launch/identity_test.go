package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// codeDir has programs in bin, and beside it scripts and a log.
func codeDir(t *testing.T) (dir string, env []string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/bin", 0o755))
	for name := range strings.FieldsSeq("bin/sh bin/python3.13 bin/perl bin/awk bin/java bin/tee bin/timeout fix") {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o755))
	}
	for _, name := range []string{"script", "log"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644))
	}
	return dir, []string{"PATH=bin"}
}

func TestCodeIsProgramsAndScriptsButNotData(t *testing.T) {
	dir, env := codeDir(t)
	for command, want := range map[string]string{
		"./fix,log":                       "fix",
		"tee,-a,log":                      "tee",
		"sh,-e,script,log":                "sh script",
		"python3.13,-W,ignore,script,log": "python3.13 script",
		"python3.13,-m,tool,log":          "python3.13",
		"perl,-lne,print,log":             "perl",
		"java,-Xmx512m,-jar,script":       "java script",
		"awk,-v,a=1,-f,script,log":        "awk script",
		"awk,1,log":                       "awk",
		"timeout,5,sh,script":             "timeout sh script",
		"sh,-ec,A=1 './fix'|sh >>log && awk -f script,sh,log": "sh fix sh awk script",
		"missing": "",
	} {
		var names []string
		for _, path := range Code(strings.Split(command, ","), dir, env) {
			names = append(names, filepath.Base(path))
		}
		assert.Equal(t, want, strings.Join(names, " "), command)
	}
}

func TestIdentityFollowsTheContentOfTheCode(t *testing.T) {
	dir, env := codeDir(t)
	identity := func() string { return Identity([]string{"sh", "script", "log"}, dir, env) }
	first := identity()
	require.NoError(t, os.WriteFile(dir+"/log", []byte("more"), 0o644))
	require.NoError(t, os.WriteFile(dir+"/script", []byte("script"), 0o644))
	assert.Equal(t, first, identity(), "it was saved with no change")
	require.NoError(t, os.WriteFile(dir+"/script", []byte("Script"), 0o644))
	assert.NotEqual(t, first, identity())
}
