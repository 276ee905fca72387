package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"dsfs/dataset"
	"dsfs/internal/command/catalog"
	"dsfs/internal/command/supervise"
	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name:    "run",
		Usage:   []string{"[FLAGS] -- COMMAND..."},
		Summary: "Hold datasets for as long as a command runs",
		Description: `
Queues for all the datasets in one step, so jobs cannot deadlock with each other
if they declare all their datasets, and declare old each one that they write. A
name need not exist yet, and a directory covers everything beneath it. The
command and all its descendants are inside the holds, and still take turns among
themselves. $DSFS_TOKEN is the job's token.

--dd NAME:STATUS[,NORMAL[,ABNORMAL]]=PATH holds PATH and sets $DD_NAME to it.
STATUS is shr or old (it must exist), new (it must not), or mod (every write
appends). NORMAL is keep, the default, or delete. ABNORMAL, which applies after
a signal, a crash or a status above --max-rc, may also be restore. It defaults
to delete for new, and otherwise to NORMAL. Any PATH may be a generation of a
group: 'GROUP(0)', 'GROUP(-1)' or 'GROUP(+1)'.

A NAME given more than once is a concatenation, and 'GROUP(*)' is all of a
group's generations, newest first: the command reads one file. --dcb labels a
new dataset; add ',gnucobol' for variable records that GnuCOBOL writes.

A 'dsfs run --name' inside another is a step of it. --restart runs a job again
after a failure, and skips the steps that ended normally, up to the first that
did not, or whose datasets have changed since. Relative generations mean what
they did in the failed run. With no failed run it is a plain run.

The exit status is the command's (128+N for signal N), 124 after --time-limit,
or 75 if the job was refused. If this process or the daemon is killed, so is the
command.`,
		Examples: []cli.Example{
			{Comment: "Add one to a counter, and lose no update", Line: "dsfs run --old n -- sh -c 'echo $(($(cat n)+1)) >n'"},
			{Comment: "Back up a tree while nothing in it changes", Line: "dsfs run --shr accounts -- tar cf /tmp/accounts.tar accounts"},
			{Comment: "Skip this run if the last is still going", Line: "dsfs run --nowait --name NIGHTLY --old ledger -- ./post.sh"},
			{Comment: "Undo the update, and drop the report, if the program fails", Line: "dsfs run --dd MASTER:old,keep,restore=master --dd 'OUT:new=reports(+1)' -- ./post"},
			{Comment: "Go on from the step that failed last night", Line: "dsfs run --name NIGHTLY --restart -- ./steps.sh"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			name := flags.String("name", "", "the `JOB`'s name in the tables (default: the command's)")
			shr := flags.StringArray("shr", nil, "hold `PATH` shared; repeatable")
			old := flags.StringArray("old", nil, "hold `PATH` exclusively; repeatable")
			dds := flags.StringArray("dd", nil, "give the command a dataset, as `NAME:DISP=PATH`; repeatable")
			maxRC := flags.Uint("max-rc", 0, "an exit status up to `N` is a normal end")
			dcbs := flags.StringArray("dcb", nil, "give a DD's dataset a record format, as `NAME:RECFM[,LRECL[,CODEPAGE]]`; repeatable")
			var spec ctl.JobSpec
			var opts supervise.Options
			flags.BoolVar(&opts.Records.Check, "check", false, "end abnormally if an input or an output does not fit its record format")
			cli.DurationVar(flags, &opts.TimeLimit, "time-limit", 0, "end the job abnormally once its command has run this long")
			flags.BoolVar(&spec.Restart, "restart", false, "skip the steps that this job's failed run completed")
			checkWait := waitFlags(flags, &spec)
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) error {
				if len(args.Command) == 0 || len(args.Operands) > 0 {
					return cli.Usagef("put the command after --")
				}
				spec.Restartable = *name != ""
				if spec.Restart && !spec.Restartable {
					return cli.Usagef("--restart needs the --name that the failed run had")
				}
				if err := checkWait(); err != nil {
					return err
				}
				m, err := declare(&spec, *mount, *dds, *old, *shr)
				if errors.Is(err, ctl.ErrUnsigned) {
					return cli.Usagef("%w", err)
				} else if err != nil {
					return err
				}
				opts.Records.DCBs, err = catalog.ParseDCBs(*dcbs, spec.DDs)
				if err != nil {
					return cli.Usagef("%w", err)
				}
				spec.Name = ctl.Text(cmp.Or(*name, filepath.Base(args.Command[0])))
				opts.MaxRC = int(min(*maxRC, math.MaxUint8))
				warnOfUnmappedNames(spec.DDs)
				return supervise.Run(ctx, m, spec, args.Command, opts)
			}
		},
	}
}

// warnOfUnmappedNames tells of the DDs for which GnuCOBOL would silently use a
// file of that name in the working directory.
func warnOfUnmappedNames(dds []ctl.DD) {
	for _, dd := range dds {
		if strings.IndexAny(dd.Name, "0123456789-$") == 0 {
			fmt.Fprintf(os.Stderr, "dsfs: warning: DD %s: GnuCOBOL does not map a name that starts with a digit, - or $; start it with a letter\n", dd.Name)
		}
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

// declare puts the datasets of a command line in spec, and returns their mount.
func declare(spec *ctl.JobSpec, mount string, dds, old, shr []string) (m *ctl.Mount, err error) {
	spec.DDs = make([]ctl.DD, len(dds))
	paths := make([]string, len(dds))
	for i, text := range dds {
		spec.DDs[i], paths[i], err = ctl.ParseDD(text)
		if err != nil {
			return nil, cli.Usagef("%w", err)
		}
	}
	m, err = ctl.Find(mount, slices.Concat(paths, old, shr)...)
	if err != nil && len(dds) > 0 {
		return nil, spec.DDs[0].Wrap(err)
	} else if err != nil {
		return nil, err
	}
	for i, path := range paths {
		spec.DDs[i].Ref, err = m.Locate(path)
		if err != nil {
			return nil, spec.DDs[i].Wrap(err)
		}
	}
	if err := errors.Join(m.Hold(spec, dataset.OLD, old), m.Hold(spec, dataset.SHR, shr)); err != nil {
		return nil, err
	}
	if err := ctl.CheckDDs(spec.DDs); err != nil {
		return nil, cli.Usagef("%w", err)
	}
	return m, nil
}
