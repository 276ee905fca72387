package main

import (
	"context"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/daemon"
)

func unmountCommand() *cli.Command {
	return &cli.Command{
		Name:    "unmount",
		Usage:   []string{"[--force] MOUNTPOINT"},
		Summary: "Unmount, or say who is using the mount",
		Description: `
Returns once the daemon has let go of the backing directory. If the mount is in
use it names the users, changes nothing, and exits with status 75.

If the mount has crashed, its unfinished jobs and writes are undone first. If
they cannot be, it says why and fails.`,
		Examples: []cli.Example{{Comment: "Take a directory out from under dsfs", Line: "dsfs unmount /srv/data"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			force := flags.Bool("force", false, "unmount though it is in use, or cannot be recovered: waiters fail and jobs are killed")
			return func(_ context.Context, args cli.Args) error {
				if len(args.All()) != 1 {
					return cli.Usagef("name one mount point")
				}
				return daemon.Unmount(args.All()[0], *force)
			}
		},
	}
}
