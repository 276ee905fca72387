package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
)

func cancelCommand() *cli.Command {
	return &cli.Command{
		Name:    "cancel",
		Usage:   []string{"[FLAGS] TOKEN..."},
		Summary: "Make a waiter give up",
		Description: `
Takes a waiter out of its queue. The call in which it waited fails with
ECANCELED, and has changed nothing. 'dsfs locks' and 'dsfs why' show the tokens.

A hold cannot be cancelled, since its owner would go on unprotected: end the
process instead. Only root can cancel another user's wait.`,
		Examples: []cli.Example{{Comment: "End the wait whose token is 42", Line: "dsfs cancel 42"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) == 0 {
					return cli.Usagef("name the token of a waiter, from 'dsfs locks'")
				}
				m, err := ctl.Inspect(*mount)
				if err != nil {
					return err
				}
				for _, token := range args.All() {
					err = errors.Join(err, report.Cancel(m, token))
				}
				return err
			}
		},
	}
}
