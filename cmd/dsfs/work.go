package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/client"
	"dsfs/internal/work/runner"
)

func workCommand() *cli.Command {
	return &cli.Command{
		Name:    "work",
		Usage:   []string{"COMMAND [FLAGS] [ARGUMENTS]"},
		Summary: "Run commands in parallel, on a queue that knows the locks",
		Description: `
A queue runs items on a number of workers, as you and never in the daemon. An
item is a command, with the datasets that it holds. One whose datasets are busy
waits in their queues and takes no worker. What an item prints is kept, and is
printed whole when wait-one, wait or sync collects it.`,
		Examples: []cli.Example{
			{Comment: "Make a queue with four workers", Line: "q=$(dsfs work new -j 4)"},
			{Comment: "Add an item", Line: "dsfs work queue $q --old ledger -- ./post.sh"},
			{Comment: "Wait for everything, and print its output", Line: "dsfs work sync $q"},
		},
		Commands: []*cli.Command{
			workNewCommand(), workQueueCommand(),
			workWaitOneCommand(), workWaitCommand(), workCloseCommand(), workSyncCommand(),
			workPauseCommand(), workResumeCommand(), workClearCommand(),
			workDetachCommand(), workAttachCommand(), workFlushCommand(),
			workStatusCommand(), workListCommand(), workCategoryCommand(), workForgetCommand(),
		},
	}
}

// hiddenCommand is a process that dsfs starts for itself.
func hiddenCommand(name string, serve func() error) *cli.Command {
	return &cli.Command{Name: name, Hidden: true, Setup: func(*pflag.FlagSet) cli.Action {
		return func(context.Context, cli.Args) error { return serve() }
	}}
}

func workNewCommand() *cli.Command {
	return &cli.Command{
		Name:    "new",
		Usage:   []string{"[FLAGS]"},
		Summary: "Make a queue, and print its name",
		Description: `
The queue lasts until sync, or until its owner exits, which clears it.

Hooks run under sh -c. Setup and teardown run once for each worker, and have
$DSFS_WORKER and the private directory $DSFS_WORKER_DIR, as its items do. Lines
of KEY=value that setup writes to $DSFS_ENV reach those items and the teardown,
and a server that it starts lasts until then. Cleanup runs once, last.`,
		Examples: []cli.Example{
			{Comment: "A queue that ends with this script", Line: "q=$(dsfs work new -j 8 --owner $$)"},
			{Comment: "Give each worker a port", Line: `q=$(dsfs work new --setup 'echo PORT=$((9000+DSFS_WORKER)) >"$DSFS_ENV"')`},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var config wire.Config
			checkWorkers := workersFlag(flags, &config.Workers)
			flags.StringVar(&config.Name, "name", "", "call the queue `Q` (default: a new name)")
			flags.StringVar(&config.Category, "category", "", "share the limit of category `C`")
			owner := ownerFlag(flags)
			flags.BoolVar(&config.DiscardOutput, "discard-output", false, "do not keep what items and hooks print")
			flags.StringVar((*string)(&config.Setup), "setup", "", "run `SH` in each worker, before its first item")
			flags.StringVar((*string)(&config.Teardown), "teardown", "", "run `SH` in each worker, after its last item")
			flags.StringVar((*string)(&config.Cleanup), "cleanup", "", "run `SH` once, after all the teardowns")
			return onMount(flags, "", func(m *ctl.Mount, _ string) error {
				if err := checkWorkers(); err != nil {
					return err
				}
				for _, name := range []string{"name", "category"} {
					if err := wire.CheckName(flags.Lookup(name).Value.String()); err != nil && flags.Changed(name) {
						return cli.Usagef("--%s: %v", name, err)
					}
				}
				dir, err := os.Getwd()
				if err != nil {
					return err
				}
				config.Mount, config.Dir = ctl.Text(m.Root), ctl.Text(dir)
				config.Owner, err = client.Owner(*owner)
				if err != nil {
					return err
				}
				return printLine(runner.Spawn(config))
			})
		},
	}
}

func workQueueCommand() *cli.Command {
	return &cli.Command{
		Name:    "queue",
		Usage:   []string{"Q [FLAGS] -- COMMAND..."},
		Summary: "Add an item, or one for each line of a file",
		Description: `
The item runs with this environment and directory, and with $DSFS_QUEUE,
$DSFS_ITEM, $DSFS_WORKER, $DSFS_WORKER_DIR and $DSFS_RESULT, a file for its
result. When it ends, so does everything that it started.

With --from, the command, --shr and --old take the placeholders of 'dsfs map'.
A command that has none gets the line as its last argument.

--then runs under sh -c in the process that collects the item, whether or not
it failed. It has $DSFS_ITEM, $DSFS_EXIT, $DSFS_RESULT, and the command as "$@".`,
		Examples: []cli.Example{
			{Comment: "Post to the ledger when it is free", Line: "dsfs work queue $q --shr day.txn --old ledger -- ./post.sh"},
			{Comment: "One item for each file", Line: "find logs -type f -print0 | dsfs work queue $q --from - -0 --shr {} -- sha256sum {}"},
		},
		Setup: func(flags *pflag.FlagSet) cli.Action {
			var holds client.Holds
			flags.StringArrayVar(&holds.SHR, "shr", nil, "hold `PATH` shared")
			flags.StringArrayVar(&holds.OLD, "old", nil, "hold `PATH` exclusively")
			makeRecipe := recipeFlags(flags)
			then := flags.String("then", "", "run `SH` when the item is collected")
			inputList := listFlags(flags)
			mount := ctl.MountFlag(flags)
			return func(_ context.Context, args cli.Args) error {
				if len(args.Operands) != 1 {
					return cli.Usagef("name one queue, and put the command after --")
				}
				recipe, err := makeRecipe(args.Command)
				if err != nil {
					return err
				}
				recipe.Then = ctl.Text(*then)
				list, err := inputList()
				if err != nil {
					return err
				}
				m, err := ctl.Find(*mount, holds.Fixed(list != nil)...)
				if err != nil {
					return err
				}
				return client.Queue{Mount: m, Name: args.Operands[0]}.Add(recipe, holds, list)
			}
		},
	}
}

// onMount declares --mount, and returns the action of a command that takes one
// operand, or none if what is empty.
func onMount(flags *pflag.FlagSet, what string, act func(m *ctl.Mount, operand string) error) cli.Action {
	mount := ctl.MountFlag(flags)
	return func(_ context.Context, args cli.Args) error {
		operands := args.All()
		switch {
		case what == "" && len(operands) > 0:
			return cli.Usagef("unexpected argument %s", ctl.Quote(operands[0]))
		case what == "":
			operands = []string{""}
		case len(operands) != 1:
			return cli.Usagef("name one %s", what)
		}
		m, err := ctl.Find(*mount)
		if err != nil {
			return err
		}
		return act(m, operands[0])
	}
}

// onQueue is onMount for a command whose operand is a queue.
func onQueue(flags *pflag.FlagSet, act func(client.Queue) error) cli.Action {
	return onMount(flags, "queue", func(m *ctl.Mount, name string) error { return act(client.Queue{Mount: m, Name: name}) })
}

func workersFlag(flags *pflag.FlagSet, workers *int) (check func() error) {
	flags.IntVarP(workers, "workers", "j", 0, "run `N` commands at a time (default: one for each processor)")
	return func() error {
		if !flags.Changed("workers") {
			*workers = min(runtime.GOMAXPROCS(0), wire.MaxWorkers)
		}
		if *workers < 1 || *workers > wire.MaxWorkers {
			return cli.Usagef("-j must be from 1 to %d", wire.MaxWorkers)
		}
		return nil
	}
}

func ownerFlag(flags *pflag.FlagSet) *int {
	return flags.Int("owner", 0, "clear the queue when process `PID` exits (default: the leader of this session)")
}

func recipeFlags(flags *pflag.FlagSet) func(command []string) (wire.Recipe, error) {
	var timeout time.Duration
	cli.DurationVar(flags, &timeout, "timeout", 0, "kill a command that runs for longer than this")
	retries := flags.Int("retries", 0, "run a command that fails up to `N` more times")
	return func(command []string) (wire.Recipe, error) {
		if len(command) == 0 {
			return wire.Recipe{}, cli.Usagef("give a command after --")
		}
		if *retries < 0 {
			return wire.Recipe{}, cli.Usagef("--retries cannot be negative")
		}
		recipe, err := client.NewRecipe(command)
		recipe.Timeout, recipe.Retries = timeout, *retries
		return recipe, err
	}
}

func listFlags(flags *pflag.FlagSet) func() (*client.InputList, error) {
	var list client.InputList
	flags.StringVar(&list.Path, "from", "", "read inputs from `FILE`, one to a line; - is standard input")
	flags.BoolVarP(&list.Null, "null", "0", false, "with --from, each input ends in a NUL, as from find -print0")
	return func() (*client.InputList, error) {
		switch {
		case flags.Changed("from"):
			return &list, nil
		case list.Null:
			return nil, cli.Usagef("-0 needs --from; '--from -' reads standard input")
		}
		return nil, nil
	}
}

func printLine(line string, err error) error {
	if err == nil {
		_, err = fmt.Println(line)
	}
	return err
}
