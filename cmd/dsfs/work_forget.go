package main

import (
	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

func workForgetCommand() *cli.Command {
	return &cli.Command{
		Name:    "forget",
		Usage:   []string{"[--share NAME]"},
		Summary: "Remove what unfinished maps have kept, or a share",
		Description: `
Frees the space of the partial outputs that 'dsfs map --split' keeps for --resume:
all of yours, on this host. With --share it removes that share instead, so that
its name can be used afresh. Do that only when it has no runners.`,
		Examples: []cli.Example{{Comment: "Give up on resuming", Line: "dsfs work forget"}},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			name := flags.String("share", "", "remove the share `NAME`")
			return onMount(flags, "", func(m *ctl.Mount, _ string) error {
				request := wire.StateRequest{Op: wire.DropPartial}
				if flags.Changed("share") {
					request = wire.StateRequest{Op: wire.ForgetShare, Share: *name}
				}
				_, err := (&wire.StateClient{Mount: m}).Ask(request)
				return err
			})
		},
	}
}
