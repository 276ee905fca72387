package main

import (
	"cmp"
	"context"

	"github.com/spf13/pflag"

	"dsfs/enq"
	"dsfs/internal/command/supervise"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

func enqCommand() *cli.Command {
	return &cli.Command{
		Name:    "enq",
		Usage:   []string{"[FLAGS] QNAME RNAME -- COMMAND...", "--test [FLAGS] QNAME RNAME"},
		Summary: "Hold a named enqueue for as long as a command runs",
		Wrapper: true,
		Description: `
A named enqueue serializes something that is not a file. A QNAME has 1 to 8
bytes and an RNAME 1 to 255. Programs reach the same enqueues by opening
.ctl/enq/SCOPE/QNAME/RNAME. The command runs as a job, as under 'dsfs run',
and the exit statuses are the same.

With --test nothing is run or kept: the status is 0 if the enqueue could be had
now, and 75 if not.`,
		Examples: []cli.Example{
			{Comment: "Let only one backup run at a time", Line: "dsfs enq --nowait CRON backup -- ./backup.sh"},
			{Comment: "Ask whether one is running", Line: "dsfs enq --test CRON backup || echo running"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			spec := ctl.JobSpec{Enqueue: &ctl.Named{}}
			flags.BoolVar(&spec.Enqueue.Shared, "shared", false, "hold it shared, not exclusively")
			flags.StringVar(&spec.Enqueue.Scope, "scope", "system", "how far the name reaches, or its `SCOPE`: step (this process), system (this mount) or systems (every host)")
			flags.BoolVar(&spec.Test, "test", false, "only ask whether it is free")
			checkWait := waitFlags(flags, &spec)
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) error {
				if spec.Test && len(args.Operands) == 0 { // the names may follow --
					args = cli.Args{Operands: args.Command}
				}
				if err := cmp.Or(checkEnq(spec, args), checkWait()); err != nil {
					return err
				}
				spec.Enqueue.QName, spec.Enqueue.RName = ctl.Text(args.Operands[0]), ctl.Text(args.Operands[1])
				m, err := ctl.Find(*mount)
				if err != nil {
					return err
				}
				if !spec.Test {
					return supervise.Run(ctx, m, spec, args.Command, supervise.Options{})
				}
				job, err := m.Submit(spec)
				if err == nil {
					job.Close()
				}
				return err
			}
		},
	}
}

func checkEnq(spec ctl.JobSpec, args cli.Args) error {
	switch {
	case len(args.Operands) != 2:
		return cli.Usagef("give a qname and an rname, and put the command after --")
	case spec.Test && len(args.Command) > 0:
		return cli.Usagef("--test runs no command")
	case !spec.Test && len(args.Command) == 0:
		return cli.Usagef("put the command after --, or give --test")
	}
	scope, err := enq.ParseScope(spec.Enqueue.Scope)
	err = cmp.Or(err, enq.Resource{Scope: scope, QName: args.Operands[0], RName: args.Operands[1]}.Validate())
	if err != nil {
		return cli.Usagef("%v", err)
	}
	return nil
}
