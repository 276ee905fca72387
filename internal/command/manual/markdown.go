package manual

import (
	"fmt"
	"strings"

	"dsfs/internal/common/cli"
)

// Markdown returns the command reference.
func Markdown(root *cli.Command) string {
	var b strings.Builder
	b.WriteString("<!-- Generated from the definitions behind --help by \"go generate ./cmd/dsfs\". Do not edit. -->\n\n# Commands\n")
	for i, p := range pages(root, root.Name) {
		if i > 0 {
			fmt.Fprintf(&b, "\n%s %s\n", strings.Repeat("#", len(strings.Fields(p.path))), p.path)
		}
		fmt.Fprintf(&b, "\n%s.\n\n```\n%s\n```\n", literal.Replace(p.Summary), strings.Join(p.forms(), "\n"))
		for _, block := range p.blocks() {
			if block.verbatim {
				fmt.Fprintf(&b, "\n```\n%s```\n", block.text)
			} else {
				b.WriteString("\n" + literal.Replace(block.text))
			}
		}
		markdownTables(&b, p)
		if len(p.Examples) > 0 {
			fmt.Fprintf(&b, "\n```sh\n%s```\n", p.examples())
		}
	}
	return b.String()
}

func markdownTables(b *strings.Builder, p page) {
	for i, sub := range p.Visible() {
		if i == 0 {
			b.WriteString("\n| command | purpose |\n|---|---|\n")
		}
		anchor := strings.ReplaceAll(p.path+" "+sub.Name, " ", "-")
		fmt.Fprintf(b, "| [%s](#%s) | %s |\n", sub.Name, anchor, literal.Replace(sub.Summary))
	}
	for i, o := range p.Options() {
		if i == 0 {
			b.WriteString("\n| flag | meaning |\n|---|---|\n")
		}
		fmt.Fprintf(b, "| `%s` | %s |\n", strings.ReplaceAll(o.String(), "|", `\|`), literal.Replace(o.Usage))
	}
}

// literal keeps plain text from being read as markup.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "<", `\<`, "|", `\|`, "`", "\\`", "$", `\$`)
