// Package cli turns one definition of each command into its flag parsing,
// its help and its exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// A Command is one word of the command line. It has Setup or Commands.
type Command struct {
	Name string
	// Usage lists the forms of the command's operands, one form an entry.
	Usage []string
	// Summary is one line, with no full stop.
	Summary string
	// Description is plain paragraphs, wrapped at 80 columns.
	Description string
	Examples    []Example
	// Hidden keeps a command that only dsfs itself runs out of the help.
	Hidden bool
	// Wrapper is set if the command passes on the exit status of another.
	Wrapper bool
	// Setup declares the flags and returns what runs once they are parsed.
	// It has no other effect, so help and the manual can call it too.
	Setup    func(*pflag.FlagSet) Action
	Commands []*Command
}

// An Example is a command line and what it does.
type Example struct{ Comment, Line string }

// An Action runs a command.
type Action func(context.Context, Args) error

// Args are the words of a command line that are not flags.
type Args struct {
	// Operands come before "--".
	Operands []string
	// Command comes after "--".
	Command []string
}

// All returns the words on both sides of "--", for a command that runs no other.
func (a Args) All() []string {
	return append(a.Operands[:len(a.Operands):len(a.Operands)], a.Command...)
}

// Flags returns the command's flags and the action bound to them.
func (c *Command) Flags() (*pflag.FlagSet, Action) {
	flags := pflag.NewFlagSet(c.Name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {}
	if c.Setup == nil {
		return flags, nil
	}
	return flags, c.Setup(flags)
}

// Main runs the command that args select, reports its error and returns the
// exit status.
func Main(ctx context.Context, root *Command, args []string) int {
	help := len(args) > 0 && args[0] == "help"
	if help {
		args = args[1:]
	}
	c, path := root, root.Name
	for len(args) > 0 && c.find(args[0]) != nil {
		c = c.find(args[0])
		path, args = path+" "+c.Name, args[1:]
	}
	if help {
		args = append(args, "--help")
	}
	err := c.Run(ctx, args)
	if errors.Is(err, pflag.ErrHelp) {
		_, err = fmt.Fprint(os.Stdout, c.Help(path))
	}
	if c.Wrapper {
		err = wrapperError(err)
	}
	return report(path, err)
}

func (c *Command) find(name string) *Command {
	for _, sub := range c.Commands {
		if sub.Name == name {
			return sub
		}
	}
	return nil
}

// Run parses the words that follow the command's name, and runs it.
func (c *Command) Run(ctx context.Context, args []string) error {
	if len(c.Commands) > 0 && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		return Usagef("unknown command %q", args[0])
	}
	flags, action := c.Flags()
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		return err
	} else if err != nil {
		return Usagef("%v", err)
	}
	if action == nil {
		return Usagef("name a command")
	}
	parsed := Args{Operands: flags.Args()}
	if dash := flags.ArgsLenAtDash(); dash >= 0 {
		parsed = Args{Operands: flags.Args()[:dash], Command: flags.Args()[dash:]}
	}
	return action(ctx, parsed)
}
