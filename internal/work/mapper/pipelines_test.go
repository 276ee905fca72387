package mapper

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPipelineFailsWithAnyOfItsCommandsAndIsOtherwiseUnchanged(t *testing.T) {
	const fails = "fails"
	for script, want := range map[string]string{
		"sort -r | head -1":                                "b\n",
		"yes | head -1 && echo more":                       "y\nmore\n",
		"if yes | grep -q y; then echo found; fi":          "found\n",
		"grep z | wc -l":                                   "0\n",
		"! grep a | grep -q z; echo $?":                    "0\n",
		"{ false || true; } | cat":                         "",
		"while read n; do [ $n = a ] && echo $n; done|cat": "a\n",
		"cat - <<E | cat\nx | y\nE":                        "x | y\n",
		"</dev/null A=1 cat |\n cat # a | b":               "",
		"echo \"é$(echo `echo 1 | cat` | cat)\" '|'":       "é1 |\n",
		"(cat | cat)":                                      "a\nb\n",
		"false | cat":                                      fails,
		"cat | sort --bad | uniq -c; true":                 fails,
		"grep -f /missing | cat":                           fails,
		"no-such-program | cat | cat":                      fails,
		"sh -c 'kill -KILL $$' | cat":                      fails,
		"n=$(false | cat); echo $n":                        fails,
		"set -e; { false; echo; } | cat":                   fails,
		"cat | false":                                      fails,
	} {
		watched, err := watchPipelines(script)
		require.NoError(t, err, script)
		for _, shell := range []string{"sh", "bash"} {
			cmd := exec.Command(shell, "-c", watched)
			cmd.Stdin = strings.NewReader("a\nb\n")
			output, err := cmd.Output()
			if err != nil {
				output = []byte(fails)
			}
			assert.Equal(t, want, string(output), "%s: %s", shell, script)
		}
	}
}
