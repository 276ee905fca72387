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

func TestFlagsThatDoNotGoTogetherAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"run --retries 1 -- true":                           "need --atomic",
		"run --atomic --retries 5000 -- true":               "at most 1000",
		"run --atomic --keep [ -- true":                     "--keep: ",
		"run --check --no-check -- true":                    "not both",
		"run --ok-rc 4 --max-rc 4 -- true":                  "not both",
		"run --ok-rc four -- true":                          "--ok-rc: ",
		"run --restart -- true":                             "needs the --name",
		"run --restart-at a --restart-after b -- true":      "not both",
		"run --nowait --timeout 1 -- true":                  "not both",
		"run --dd IN:dummy --dd IN:shr=f -- true":           "given twice",
		"map --allow-empty f -- true":                       "needs --in-place",
		"map --keep-done f -- true":                         "needs --resume",
		"map --out-format text f -- true":                   "needs --out",
		"map --in-format text f -- true":                    "needs --split",
		"map --lines-per-record 0 f -- true":                "at least 1",
		"map --lines-per-record 2 f -- true":                "needs --split",
		"map --split 1M --csv --lines-per-record 2 f -- wc": "not both",
		"map --split 1M --repeat-header f -- true":          "needs --header",
		"map --split 1M --out-header 1 f -- true":           "needs --repeat-header",
		"map --watch --detach f -- true":                    "not both",
		"map --watch --out {#} f -- true":                   "under --watch",
		"map - - -- true":                                   "only once",
		"alloc f --gdg":                                     "needs a --limit",
		"alloc f --limit 3":                                 "needs --gdg",
		"undo":                                              "name a file, or a job",
		"undo --job NIGHT f":                                "no path and no --to",
		"undo --to soon f":                                  "not an id",
		"undo --to 2999-01-01 f":                            "in the past",
		"versions":                                          "name a file",
		"manual run":                                        "dsfs help COMMAND",
		"completion zsh":                                    "only for bash",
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
		"versions --purge DIR/f", "undo --to 1h DIR/f", "undo --job NIGHT --mount DIR",
	} {
		require.ErrorContains(t, run(t, line), "is not in a dsfs mount", line)
	}
}
