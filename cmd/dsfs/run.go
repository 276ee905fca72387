package main

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/supervise"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:    "run",
		Usage:   []string{"[FLAGS] -- COMMAND..."},
		Summary: "Hold datasets for as long as a command runs",
		Description: `
Queues for all the datasets in one step, so jobs that declare their datasets
cannot deadlock with each other. A name need not exist yet, and a directory
covers everything beneath it. The command and all its descendants are inside the
holds, and still take turns among themselves. $DSFS_TOKEN is the job's token.

The exit status is the command's (128+N for signal N), or 75 if the job was
refused. If this process or the daemon is killed, so is the command.`,
		Examples: []cli.Example{
			{Comment: "Add one to a counter, and lose no update", Line: "dsfs run --old n -- sh -c 'echo $(($(cat n)+1)) >n'"},
			{Comment: "Back up a tree while nothing in it changes", Line: "dsfs run --shr accounts -- tar cf /tmp/accounts.tar accounts"},
			{Comment: "Skip this run if the last is still going", Line: "dsfs run --nowait --name NIGHTLY --old ledger -- ./post.sh"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			name := flags.String("name", "", "the `JOB`'s name in the tables (default: the command's)")
			shr := flags.StringArray("shr", nil, "hold `PATH` shared; repeatable")
			old := flags.StringArray("old", nil, "hold `PATH` exclusively; repeatable")
			var spec ctl.JobSpec
			checkWait := waitFlags(flags, &spec)
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) error {
				if len(args.Command) == 0 || len(args.Operands) > 0 {
					return cli.Usagef("put the command after --")
				}
				if err := checkWait(); err != nil {
					return err
				}
				m, err := ctl.Find(*mount, slices.Concat(*old, *shr)...)
				if err != nil {
					return err
				}
				if spec.SHR, err = resolveAll(m, *shr); err != nil {
					return err
				}
				if spec.OLD, err = resolveAll(m, *old); err != nil {
					return err
				}
				spec.Name = ctl.Text(cmp.Or(*name, filepath.Base(args.Command[0])))
				return supervise.Run(ctx, m, spec, args.Command)
			}
		},
	}
}

// waitFlags declares --nowait and --timeout, and returns their check.
func waitFlags(flags *pflag.FlagSet, spec *ctl.JobSpec) func() error {
	flags.BoolVar(&spec.NoWait, "nowait", false, "fail at once if anything is busy, here or in the command's opens")
	cli.DurationVar(flags, &spec.Timeout, "timeout", 0, "fail after waiting this long, here or in any of the command's opens")
	return func() error {
		if spec.NoWait && flags.Changed("timeout") {
			return cli.Usagef("give --nowait or --timeout, not both")
		}
		spec.NoWait = spec.NoWait || flags.Changed("timeout") && spec.Timeout == 0
		return nil
	}
}

func resolveAll(m *ctl.Mount, paths []string) ([]ctl.Text, error) {
	names := make([]ctl.Text, len(paths))
	for i, path := range paths {
		name, err := m.Resolve(path)
		if err != nil {
			return nil, err
		}
		names[i] = ctl.Text(name)
	}
	return names, nil
}
