// Package manual writes the man page, the command reference and bash completion
// from the same definitions as --help.
package manual

import (
	"strings"

	"dsfs/internal/common/cli"
)

// A page is one command that users are told about.
type page struct {
	*cli.Command
	// path is the words that select the command.
	path string
}

// pages returns a command and all beneath it, parents first.
func pages(c *cli.Command, path string) []page {
	all := []page{{c, path}}
	for _, sub := range c.Visible() {
		all = append(all, pages(sub, path+" "+sub.Name)...)
	}
	return all
}

// forms returns the ways to run the command.
func (p page) forms() []string {
	var forms []string
	for _, form := range p.Usage {
		forms = append(forms, strings.TrimSpace(p.path+" "+form))
	}
	return forms
}

// A block is a run of a description's lines.
type block struct {
	text string
	// verbatim is set for indented lines, such as a table, which are not refilled.
	verbatim bool
}

func (p page) blocks() []block {
	var blocks []block
	open := false
	for line := range strings.Lines(strings.TrimSpace(p.Description) + "\n") {
		verbatim := strings.HasPrefix(line, " ")
		switch {
		case line == "\n":
			open = false
		case open && blocks[len(blocks)-1].verbatim == verbatim:
			blocks[len(blocks)-1].text += line
		default:
			blocks, open = append(blocks, block{line, verbatim}), true
		}
	}
	return blocks
}

// examples returns the examples as a script.
func (p page) examples() string {
	var script strings.Builder
	for _, e := range p.Examples {
		script.WriteString("# " + e.Comment + "\n" + e.Line + "\n")
	}
	return script.String()
}
