package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

func whyCommand() *cli.Command {
	return &cli.Command{
		Name:    "why",
		Usage:   []string{"[FLAGS] [PATH|PID]"},
		Summary: "Explain a wait, and say how to end it",
		Description: `
Follows a wait from the waiter to its root blocker, the holder that waits for
nothing itself, or to the deadlock that it runs into. It changes nothing.

PATH is a file, or a directory for everything beneath it. PID is a waiting
process or thread, or an ancestor of one, such as the script that seems to hang.
A number is a pid: write ./123 for a file of that name. With neither, it
explains every wait on the mount.`,
		Examples: []cli.Example{
			{Comment: "Who waits for this file, and why?", Line: "dsfs why /srv/data/ledger"},
			{Comment: "Why does the last background script not finish?", Line: "dsfs why $!"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			asJSON := flags.Bool("json", false, "print the explanation as a JSON object")
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				subject, paths := "", args.All()
				if len(paths) > 1 || len(paths) == 1 && paths[0] == "" {
					return cli.Usagef("name one path or pid")
				}
				if len(paths) == 1 {
					subject = paths[0]
				}
				if report.IsPID(subject) {
					paths = nil
				}
				m, err := ctl.Inspect(*mount, paths...)
				if err != nil {
					return err
				}
				explanation, err := report.Why(m, subject)
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(os.Stdout).Encode(explanation)
				}
				return explanation.WriteText(os.Stdout)
			}
		},
	}
}
