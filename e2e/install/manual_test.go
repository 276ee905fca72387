package install_test

import (
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testMan(h host) {
	page := h.Env("LC_ALL=C.UTF-8", "MANWIDTH=80").Run("man", "--warnings=w", "dsfs").Exits(0)
	assert.Empty(h.t, page.Stderr)

	// Every word of every command's help is on the page, as typed.
	words := map[string]bool{"Usage:": true, "Commands:": true, "Flags:": true}
	for _, word := range strings.Fields(page.Stdout) {
		words[strings.Trim(word, ".")] = true
	}
	listed := regexp.MustCompile(`(?m)^  ([a-z-]+)  *[A-Z]`)
	var check func(path ...string)
	check = func(path ...string) {
		help := h.Run(append(path, "--help")...).OK()
		assert.Empty(h.t, slices.DeleteFunc(strings.Fields(help), func(word string) bool { return words[strings.Trim(word, ".")] }), path)
		_, commands, _ := strings.Cut(help, "\nCommands:\n")
		commands, _, _ = strings.Cut(commands, "\n\n")
		for _, match := range listed.FindAllStringSubmatch(commands, -1) {
			check(append(path[:len(path):len(path)], match[1])...)
		}
	}
	check("dsfs")
}

// testCompletion types at a real bash, with and without bash-completion.
func testCompletion(h host) {
	h.Sh("touch 'my ledger' mnt.txt").OK()
	lines := [][2]string{
		{"dsfs unm\t", "dsfs unmount "},
		{"dsfs help wh\t", "dsfs help why "},
		{"dsfs work wait-\t", "dsfs work wait-one "},
		{"dsfs locks --wa\t", "dsfs locks --watch "},
		{"dsfs mount --passthrough o\t", "dsfs mount --passthrough off "},
		{"dsfs mount --passthrough=o\t", "dsfs mount --passthrough=off "},
		{"dsfs why my\t", `dsfs why my\ ledger `},
		{"dsfs unmount mn\t", "dsfs unmount mnt/"},
		{"dsfs cancel my\t", "dsfs cancel my"},
		{"dsfs run --old data/\t", "dsfs run --old data/f "},
		{"dsfs run --dd IN:shr=da\t", "dsfs run --dd IN:shr=data/"},
		{"dsfs run --old f -- sha224\t", "dsfs run --old f -- sha224sum "},
	}
	for _, setup := range []string{"source <(dsfs completion)", "source /usr/share/bash-completion/bash_completion"} {
		// Ctrl-A and # make the completed line a comment, which only the history keeps.
		keys, want := setup+"; history -c\n", ""
		for _, line := range lines {
			keys, want = keys+line[0]+"\x01#\n", want+"#"+line[1]+"\n"
		}
		h.Env("HOME="+h.Dir(), "INPUTRC=/dev/null", "TERM=xterm").Input(keys+"history -w typed\n").Run("bash", "--norc", "-i").OK()
		require.Equal(h.t, want+"history -w typed\n", h.Run("cat", "typed").OK(), setup)
	}
}
