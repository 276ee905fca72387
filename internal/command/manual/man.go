package manual

import (
	"fmt"
	"strings"

	"dsfs/internal/common/cli"
)

// Man returns the man page, in roff.
func Man(root *cli.Command) string {
	var b strings.Builder
	// Hyphenating or stretching a line of flags and paths makes it hard to copy.
	fmt.Fprintf(&b, ".TH %s 1 \"\" \"%s %s\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l\n", strings.ToUpper(root.Name), root.Name, cli.Version)
	fmt.Fprintf(&b, ".SH NAME\n%s \\- %s", root.Name, roff(root.Summary))
	all := pages(root, root.Name)
	b.WriteString(".SH SYNOPSIS\n")
	manForms(&b, all[0])
	b.WriteString(".SH DESCRIPTION\n")
	manBody(&b, all[0])
	b.WriteString(".SH COMMANDS\n")
	for _, p := range all[1:] {
		fmt.Fprintf(&b, ".SS \"%s\"\n%s", p.path, roff(p.Summary+"."))
		manForms(&b, p)
		manBody(&b, p)
	}
	b.WriteString(".SH \"SEE ALSO\"\n.BR flock (1),\n.BR fusermount3 (1),\n.BR fstab (5),\n.BR mount (8)\n")
	return b.String()
}

func manForms(b *strings.Builder, p page) {
	for _, form := range p.Usage {
		fmt.Fprintf(b, ".PP\n.B %s\n%s", p.path, roff(form))
	}
}

func manBody(b *strings.Builder, p page) {
	for _, block := range p.blocks() {
		if block.verbatim {
			manVerbatim(b, block.text)
		} else {
			b.WriteString(".PP\n" + roff(block.text))
		}
	}
	for _, o := range p.Options() {
		fmt.Fprintf(b, ".TP\n.B %s%s", roff(o.String()), roff(o.Usage))
	}
	if len(p.Examples) > 0 {
		b.WriteString(".PP\nExamples:\n")
		manVerbatim(b, p.examples())
	}
}

func manVerbatim(b *strings.Builder, text string) {
	b.WriteString(".PP\n.RS 4\n.EX\n" + roff(text) + ".EE\n.RE\n")
}

// asTyped keeps roff from setting typographic forms, which a shell would not take.
var asTyped = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "^", `\(ha`, "~", `\(ti`)

// roff returns text as lines that roff prints as they are.
func roff(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, ".") {
			b.WriteString(`\&`)
		}
		b.WriteString(asTyped.Replace(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return b.String()
}
