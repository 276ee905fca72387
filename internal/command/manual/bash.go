package manual

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"dsfs/internal/common/cli"
)

// completer is the part of the completion script that no command changes.
//
//go:embed complete.bash
var completer string

// Bash returns the completion script.
func Bash(root *cli.Command) string {
	var b strings.Builder
	b.WriteString("# Bash completion for dsfs, from 'dsfs completion'.\n\n_dsfs_describe() {\n\tcase $1 in\n")
	for _, p := range pages(root, root.Name) {
		var commands, flags, values []string
		for _, sub := range p.Visible() {
			commands = append(commands, sub.Name)
		}
		for _, o := range p.Options() {
			flags = append(flags, o.Names[len(o.Names)-1])
			if o.Value != "" {
				for _, name := range o.Names {
					values = append(values, fmt.Sprintf("[%s]='%s'", name, candidates(o.Value)))
				}
			}
		}
		fmt.Fprintf(&b, "\t'%s')\n\t\tcommands='%s' operands='%s'\n\t\tflags='%s'\n\t\tvalues=(%s)\n\t\t;;\n", p.path,
			strings.Join(commands, " "), kind(strings.Join(p.Usage, " ")), strings.Join(append(flags, "--help"), " "), strings.Join(values, " "))
	}
	b.WriteString("\tesac\n}\n\n" + completer)
	return b.String()
}

// candidates returns what a flag's value completes to: its choices, or a kind.
func candidates(value string) string {
	if strings.Contains(value, "|") && value == strings.ToLower(value) {
		return strings.ReplaceAll(value, "|", " ")
	}
	return kind(value)
}

// kind tells from the placeholders in a usage which paths may stand for them.
func kind(usage string) string {
	words := strings.FieldsFunc(usage, func(r rune) bool { return r < 'A' || r > 'Z' })
	has := func(placeholders ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(placeholders, word) })
	}
	switch {
	case has("PATH", "FILE", "INPUT", "TEMPLATE", "GLOB"):
		return "FILE"
	case has("DIR", "MOUNTPOINT"):
		return "DIR"
	}
	return "NONE"
}
