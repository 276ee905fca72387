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
		Summary: "Run a command as a transaction, or hold datasets while it runs",
		Wrapper: true,
		Description: `
--atomic makes the command a transaction, with nothing declared. It keeps each
file that it reads or changes until it ends, and an abnormal end undoes all that
it changed on the mount. Files that match --keep, exempt files and the outputs of
'dsfs run' itself are left as they are. A deadlock rolls one job back, with
status 75, and --retries then runs it again.

The datasets that a job declares are queued for in one step, so jobs cannot
deadlock with each other if they declare all their datasets, and declare old each
one that they write. A name need not exist yet, and a directory covers everything
beneath it. The command and all its descendants are inside the holds, and still
take turns among themselves. $DSFS_TOKEN is the job's token.

--dd NAME:STATUS[,NORMAL[,ABNORMAL]]=PATH holds PATH and sets $DD_NAME to it.
STATUS is shr or old (it must exist), new (it must not), or mod (every write
appends). NORMAL is keep, the default, or delete. ABNORMAL, which applies after
a signal, a crash or a status that is not in --ok-rc, may also be restore. It
defaults to delete for new, and otherwise to keep. Any PATH may be a generation
of a group: 'GROUP(0)', 'GROUP(-1)' or 'GROUP(+1)'.

A NAME given more than once is a concatenation, and 'GROUP(*)' is all of a
group's generations, newest first: the command reads one file. --dcb labels a
new dataset; add ',gnucobol' for variable records that GnuCOBOL writes. A
dataset that does not fit its record format fails the job.

--dd NAME:instream is standard input, as 80-byte cards or in the format of its
--dcb. NAME:sysout is appended to standard output, and NAME:dummy is /dev/null.

A 'dsfs run' inside one that has a --name is a step of it. --restart runs a job
again after a failure. It skips the steps that ended normally, unless their
commands or datasets have changed since. Before a step runs again, what it
appended or created is taken back; if that is not enough, the restart is refused,
and says how to go on. With no failed run it is a plain run.

The exit status is the command's (128+N for signal N), or 124 after
--time-limit, 75 if the job was busy, and 125 if dsfs refused or failed it. If
this process is killed or the mount crashes, the command is killed too.`,
		Examples: []cli.Example{
			{Comment: "Post the feeds, all or none, and keep the log either way", Line: "dsfs run --atomic --name POST --keep '*.log' -- ./post.sh"},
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
			dcbs := flags.StringArray("dcb", nil, "give a DD's dataset a record format, as `NAME:RECFM[,LRECL[,CODEPAGE]]`; repeatable")
			var spec ctl.JobSpec
			var opts supervise.Options
			checkEnding := endingFlags(flags, &opts)
			cli.DurationVar(flags, &opts.TimeLimit, "time-limit", 0, "end the job abnormally once its command has run this long")
			checkRestart := restartFlags(flags, &spec)
			checkWait := waitFlags(flags, &spec)
			checkAtomic := atomicFlags(flags, &spec, &opts)
			mount := ctl.MountFlag(flags)
			return func(ctx context.Context, args cli.Args) error {
				if len(args.Command) == 0 || len(args.Operands) > 0 {
					return cli.Usagef("put the command after --")
				}
				spec.Restartable = *name != ""
				if err := cmp.Or(checkRestart(), checkEnding(), checkWait(), checkAtomic()); err != nil {
					return err
				}
				datasets, names, err := splitDDs(*dds, &opts.Records)
				if err != nil {
					return cli.Usagef("%w", err)
				}
				m, err := declare(&spec, *mount, datasets, *old, *shr)
				if errors.Is(err, ctl.ErrUnsigned) {
					return cli.Usagef("%w", err)
				} else if err != nil {
					return err
				}
				opts.Records.DCBs, err = catalog.ParseDCBs(*dcbs, names)
				if err != nil {
					return cli.Usagef("%w", err)
				}
				spec.Name = ctl.Text(cmp.Or(*name, filepath.Base(args.Command[0])))
				if err := checkMapped(names, args.Command); err != nil {
					return err
				}
				return supervise.Run(ctx, m, spec, args.Command, opts)
			}
		},
	}
}

// checkMapped looks for DDs for which GnuCOBOL would silently use a file of that name in
// the working directory. If the command is not known to be COBOL, it only warns.
func checkMapped(names, argv []string) error {
	for _, name := range names {
		if strings.IndexAny(name, "0123456789-$") != 0 {
			continue
		}
		err := fmt.Errorf("DD %s: GnuCOBOL does not map a name that starts with a digit, - or $; start it with a letter", name)
		if supervise.RunsCOBOL(argv) {
			return err
		}
		fmt.Fprintln(os.Stderr, "dsfs: warning:", err)
	}
	return nil
}

// endingFlags declares the flags that say what a normal end is, and returns their check.
func endingFlags(flags *pflag.FlagSet, opts *supervise.Options) func() error {
	okRC := flags.String("ok-rc", "0", "the exit statuses of a normal end, as a `LIST` such as 0,4")
	maxRC := flags.Uint("max-rc", 0, "an exit status up to `N` is a normal end")
	check := flags.Bool("check", false, "fail if an input or an output does not fit its record format, which is the default")
	noCheck := flags.Bool("no-check", false, "do not check the datasets against their record formats")
	return func() (err error) {
		opts.Records.Check, opts.Normal.Max = !*noCheck, int(min(*maxRC, math.MaxUint8))
		switch {
		case *check && *noCheck:
			return cli.Usagef("give --check or --no-check, not both")
		case !flags.Changed("ok-rc"):
			return nil
		case flags.Changed("max-rc"):
			return cli.Usagef("give --ok-rc or --max-rc, not both")
		}
		opts.Normal.List, err = supervise.ParseStatuses(*okRC)
		if err != nil {
			return cli.Usagef("--ok-rc: %w", err)
		}
		return nil
	}
}

// restartFlags declares --restart and its variants, and returns their check.
func restartFlags(flags *pflag.FlagSet, spec *ctl.JobSpec) func() error {
	restart := flags.Bool("restart", false, "skip the steps that this job's failed run completed")
	at := flags.String("restart-at", "", "restart, skip the steps completed before `STEP`, and run the rest on the datasets as they are")
	after := flags.String("restart-after", "", "restart, and take `STEP` and the steps completed before it as done")
	return func() error {
		spec.RestartAt, spec.RestartAfter = ctl.Text(*at), ctl.Text(*after)
		spec.Restart = *restart || *at != "" || *after != ""
		switch {
		case *at != "" && *after != "":
			return cli.Usagef("give --restart-at or --restart-after, not both")
		case *at == "" && flags.Changed("restart-at"), *after == "" && flags.Changed("restart-after"):
			return cli.Usagef("the step's name is empty; 'dsfs history' shows the steps")
		case spec.Restart && !spec.Restartable:
			return cli.Usagef("--restart needs the --name that the failed run had")
		}
		return nil
	}
}

// splitDDs gives records the DDs that are devices. It returns the others, and the names of all.
func splitDDs(dds []string, records *catalog.Records) (datasets, names []string, err error) {
	uses := map[string]int{}
	for _, text := range dds {
		dd, isDevice, err := dataset.ParseDeviceDD(text)
		if err != nil {
			return nil, nil, err
		}
		if isDevice {
			records.Devices = append(records.Devices, dd)
		} else {
			datasets = append(datasets, text)
		}
		name, _, _ := strings.Cut(text, ":")
		names = append(names, name)
		uses[name]++
	}
	for _, dd := range records.Devices {
		if uses[dd.Name] > 1 {
			return nil, nil, fmt.Errorf("DD %s: it is given twice, and %s cannot be part of a concatenation; give each DD its own name", dd.Name, dd.Device)
		}
	}
	return datasets, names, nil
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
