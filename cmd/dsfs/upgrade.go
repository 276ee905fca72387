package main

import (
	"context"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/daemon"
)

func upgradeCommand() *cli.Command {
	return &cli.Command{
		Name:    "upgrade",
		Usage:   []string{"MOUNTPOINT"},
		Summary: "Have this binary take over a mount that is in use",
		Description: `
Replaces the mount's daemon by the binary that runs this command. Programs see a
pause and no error: open files, holds, waiters and jobs all go on. If this binary
cannot take over, the old daemon goes on, and the command says why and fails.`,
		Examples: []cli.Example{{Comment: "After installing a new dsfs", Line: "dsfs upgrade /srv/data"}},
		Setup: func(*pflag.FlagSet) cli.Action {
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) != 1 {
					return cli.Usagef("name one mount point")
				}
				return daemon.Upgrade(args.All()[0])
			}
		},
	}
}
