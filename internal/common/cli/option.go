package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// An Option is a flag as the help and the manual show it.
type Option struct {
	// Names has the short form, if any, and then the long one.
	Names []string
	// Value names what the flag takes. It is empty for a switch.
	Value string
	// Usage includes the default, unless that is a zero.
	Usage string
}

// Options returns the flags that users are told about.
func (c *Command) Options() []Option {
	var options []Option
	flags, _ := c.Flags()
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		o := Option{Names: []string{"--" + f.Name}}
		if f.Shorthand != "" {
			o.Names = []string{"-" + f.Shorthand, "--" + f.Name}
		}
		o.Value, o.Usage = pflag.UnquoteUsage(f)
		if f.NoOptDefVal != "" {
			o.Value = ""
		}
		switch f.DefValue {
		case "", "0", "false", "[]":
		default:
			o.Usage += " (default " + f.DefValue + ")"
		}
		options = append(options, o)
	})
	return options
}

func (o Option) String() string {
	return strings.TrimSpace(strings.Join(o.Names, ", ") + " " + o.Value)
}

// help returns the option's lines of --help, which fit 80 columns.
func (o Option) help() string {
	const indent, width = 27, 80
	text, line := "", "  "+o.String()+" "
	for i, word := range strings.Fields(o.Usage) {
		if i == 0 && len(line) > indent || len(line)+1+len(word) > width {
			text, line = text+strings.TrimRight(line, " ")+"\n", ""
		}
		line = fmt.Sprintf("%-*s %s", indent, line, word)
	}
	return text + line + "\n"
}
