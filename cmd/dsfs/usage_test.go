package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/cli"
)

// run runs a command line, with DIR for a directory that is in no mount.
func run(t *testing.T, line string) error {
	t.Helper()
	words, c := strings.Fields(strings.ReplaceAll(line, "DIR", t.TempDir())), rootCommand()
	for len(words) > 0 {
		at := slices.IndexFunc(c.Commands, func(sub *cli.Command) bool { return sub.Name == words[0] })
		if at < 0 {
			break
		}
		c, words = c.Commands[at], words[1:]
	}
	return c.Run(t.Context(), words)
}

func TestAWrongCommandLineIsExplained(t *testing.T) {
	for line, want := range map[string]string{
		"check extra":                         "takes no arguments",
		"check --ok NIGHTLY":                  "NIGHTLY:25h",
		"check --max-wait 0":                  "above 0",
		"lineage":                             "name one file",
		"why a b":                             "name one path or pid",
		"history --timeline --json":           "choose --timeline or --json",
		"history --job=":                      "needs a name",
		"advise extra":                        "takes no arguments",
		"enq Q r --test -- true":              "runs no command",
		"enq Q r":                             "put the command after --",
		"cancel":                              "name the token",
		"set wait-timeout=1":                  "settings are flags",
		"locks --interval 1":                  "needs --watch",
		"work queue q":                        "give a command after --",
		"work queue q -0 -- true":             "-0 needs --from",
		"work new a b":                        "unexpected argument",
		"work wait":                           "name one",
		"map -- true":                         "name the inputs",
		"map -j 0 f -- true":                  "-j must be",
		"map --out o --in-place f -- true":    "not both",
		"map --csv f -- true":                 "need --split",
		"map --split big f -- true":           "give a size",
		"map --reduce cat --out {} f -- true": "one output",
		"run --dd IN:frob=f -- true":          "use shr, old, new or mod",
	} {
		require.ErrorContains(t, run(t, line), want, line)
	}
}

func TestEveryCommandSaysSoWhenThereIsNoMount(t *testing.T) {
	for _, line := range []string{
		"run --old DIR/f -- true", "enq --mount DIR Q r -- true", "locks DIR", "why DIR", "cancel --mount DIR 1", "history DIR", "lineage DIR/f",
		"advise --mount DIR", "alloc DIR/f --recfm fb --lrecl 80", "ls DIR", "rule add exempt x --mount DIR", "rule list --mount DIR",
		"set --wait-timeout 1 --mount DIR", "work list --mount DIR", "work new --mount DIR", "work queue --mount DIR q -- true",
		"work wait --mount DIR q", "work sync --mount DIR q", "work clear --mount DIR q", "work pause --mount DIR q", "work status --mount DIR q",
		"work detach --mount DIR q", "work forget --mount DIR --share s", "map --mount DIR --split 1M DIR/f -- cat",
	} {
		require.ErrorContains(t, run(t, line), "is not in a dsfs mount", line)
	}
}
