package cli

import (
	"fmt"
	"slices"
	"strings"
)

// Visible returns the subcommands that users are told about.
func (c *Command) Visible() []*Command {
	return slices.DeleteFunc(slices.Clone(c.Commands), func(sub *Command) bool { return sub.Hidden })
}

// Help returns the text of --help. path is the words that select c.
func (c *Command) Help(path string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s.\n\nUsage:\n", c.Summary)
	for _, form := range c.Usage {
		fmt.Fprintf(&b, "  %s %s\n", path, form)
	}
	if c.Description != "" {
		fmt.Fprintf(&b, "\n%s\n", strings.TrimSpace(c.Description))
	}
	if len(c.Commands) > 0 {
		b.WriteString("\nCommands:\n")
		for _, sub := range c.Visible() {
			fmt.Fprintf(&b, "  %-10s %s\n", sub.Name, sub.Summary)
		}
	}
	if options := c.Options(); len(options) > 0 {
		b.WriteString("\nFlags:\n")
		for _, o := range options {
			b.WriteString(o.help())
		}
	}
	if len(c.Examples) > 0 {
		b.WriteString("\nExamples:\n")
		for _, e := range c.Examples {
			fmt.Fprintf(&b, "  # %s\n  %s\n", e.Comment, e.Line)
		}
	}
	return b.String()
}
