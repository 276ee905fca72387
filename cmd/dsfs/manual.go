package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"dsfs/internal/command/manual"
	"dsfs/internal/common/cli"
)

//go:generate sh -c "go run . manual --format markdown >../../docs/commands.md"

func manualCommand() *cli.Command {
	return &cli.Command{
		Name:     "manual",
		Usage:    []string{"[FLAGS]"},
		Summary:  "Print the manual of every command",
		Examples: []cli.Example{{Comment: "Read it without installing it", Line: "dsfs manual | man -l -"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var format string
			cli.ChoiceVar(flags, &format, "format", []string{"man", "markdown"}, "the markup to print")
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) > 0 {
					return cli.Usagef("the manual is one page; for a single command, use 'dsfs help COMMAND'")
				}
				write := manual.Man
				if format == "markdown" {
					write = manual.Markdown
				}
				_, err := fmt.Print(write(rootCommand()))
				return err
			}
		},
	}
}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:     "completion",
		Usage:    []string{"[bash]"},
		Summary:  "Print the completion script for bash",
		Examples: []cli.Example{{Comment: "Complete commands and flags in this shell", Line: "source <(dsfs completion)"}},
		Setup: func(*pflag.FlagSet) cli.Action {
			return func(_ context.Context, args cli.Args) error {
				if shell := args.All(); len(shell) > 1 || len(shell) == 1 && shell[0] != "bash" {
					return cli.Usagef("there is completion only for bash")
				}
				_, err := fmt.Print(manual.Bash(rootCommand()))
				return err
			}
		},
	}
}
